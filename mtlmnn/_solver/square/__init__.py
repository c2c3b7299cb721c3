"""The solver for d x d factors. It sees the data only through `Shards`, which may be on other machines."""
