"""The contents of this module are in `local`."""

from .local import SparseShards as SparseShards
