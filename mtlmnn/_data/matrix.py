"""Forwards names that have moved, until their importers follow."""

from .containers import as_matrix  # noqa: F401
