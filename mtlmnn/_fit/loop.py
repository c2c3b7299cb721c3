"""Forwards names that have moved, until their importers follow."""

from .monitors import Monitor, Progress, Record, run_rounds  # noqa: F401
