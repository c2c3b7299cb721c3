"""The contents of this module are in `remote_shards`."""

from .remote_shards import ClusterThinSet as ClusterThinSet
