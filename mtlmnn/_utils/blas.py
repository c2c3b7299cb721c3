"""Forwards names that have moved, until their importers follow."""

from .runtime import serial_blas  # noqa: F401
