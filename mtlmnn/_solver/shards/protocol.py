"""The contents of this module are in `local`."""

from .local import Prepare as Prepare
from .local import Shards as Shards
