"""Shards on Dask workers. Only a call that has a client imports this package, so Dask stays optional."""
