"""Forwards names that have moved, until their importers follow."""

from .placement import answered, for_workers  # noqa: F401
