"""Forwards names that have moved, until their importers follow."""

from .._dask.collections import stacked_as_they_come  # noqa: F401
