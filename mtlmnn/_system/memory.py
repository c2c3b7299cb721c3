"""Refusing, before any work, what cannot fit in memory."""

import os
import sys


def physical_memory() -> float:
    if sys.platform == "win32":  # it commits memory when asked, so the allocation itself fails at once
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(needed: float, what: str, advice: str) -> None:
    if needed > physical_memory():
        raise MemoryError(
            f"{what} would need about {needed / 1e9:,.1f} GB, and this machine has "
            f"{physical_memory() / 1e9:,.1f} GB. {advice}."
        )
