"""Forwards names that have moved, until their importers follow."""

from .labels import sample_by_class  # noqa: F401
