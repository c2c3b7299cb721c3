"""Forwards names that have moved, until their importers follow."""

from .scalers import sparse_column_scale  # noqa: F401
