"""The solver for blocks that are d x d matrices. It sees the data only through `Shards`."""
