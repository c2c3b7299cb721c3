"""Forwards names that have moved, until their importers follow."""

from .placement import Sample  # noqa: F401
