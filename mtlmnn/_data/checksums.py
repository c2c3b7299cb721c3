"""Forwards names that have moved, until their importers follow."""

from .copies import digest, row_checksums  # noqa: F401
