"""Benchmarks on Dask clusters that run on this one machine."""
