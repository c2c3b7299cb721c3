"""Data that ships with the package."""

from ._isolet import load_isolet

__all__ = ["load_isolet"]
