"""Forwards names that have moved, until their importers follow."""

from .constraints import check_given_targets, stack_tables  # noqa: F401
