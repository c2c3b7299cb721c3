"""The contents of this module are in `descent`."""

from .descent import FIRST_RANK as FIRST_RANK
