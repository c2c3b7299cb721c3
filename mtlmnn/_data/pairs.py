"""Forwards names that have moved, until their importers follow."""

from .constraints import among_paired_rows, check_pairs  # noqa: F401
