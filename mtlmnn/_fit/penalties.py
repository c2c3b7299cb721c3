"""Forwards names that have moved, until their importers follow."""

from .config import Penalties, check_penalty, read_penalties  # noqa: F401
