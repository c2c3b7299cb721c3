"""How much memory there is, and refusing before any work what cannot fit."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_MEMORY = 8 << 30


def physical_memory() -> float:
    if sys.platform == "win32":  # it commits memory when asked, so the allocation itself fails at once
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_for_caches() -> float:
    """A quarter of the machine's memory, or of the container's if that is less."""
    limit = physical_memory()
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limit = min(limit, int(Path(path).read_text()))
    return (limit if limit < float("inf") else _ASSUMED_MEMORY) / 4


def require_memory(needed: float, what: str, advice: str) -> None:
    if needed > physical_memory():
        raise MemoryError(
            f"{what} would need about {needed / 1e9:,.1f} GB, and this machine has "
            f"{physical_memory() / 1e9:,.1f} GB. {advice}."
        )
