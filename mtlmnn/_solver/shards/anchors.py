"""The contents of this module are in `shard`."""

from .shard import sample_anchors as sample_anchors
from .shard import share_out as share_out
