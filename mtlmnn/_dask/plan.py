"""The contents of this module are in `pool`."""

from .pool import divide as divide
