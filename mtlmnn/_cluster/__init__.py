"""Shards on Dask workers. Only a fit that has a client imports this package, so Dask stays optional."""
