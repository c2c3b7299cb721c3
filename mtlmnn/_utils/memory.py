"""How much memory this process may use, and refusing before any work what cannot fit."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The file that holds a control group's limit, by the controller's name in versions 2 and 1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
_ASSUMED_MEMORY = 8 << 30


def _group_limits() -> Iterator[int]:
    """A container sees its group as the root. A batch job or a service lies deeper, under several limits."""
    groups = dict.fromkeys(_LIMIT_FILES, "/")
    with suppress(OSError):
        for line in os.fsdecode(_OWN_GROUPS.read_bytes()).splitlines():
            _, controller, path = line.split(":", 2)
            groups[controller] = path
    for controller, name in _LIMIT_FILES.items():
        own = PurePosixPath(groups[controller].lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                yield int((_GROUPS / controller / group / name).read_bytes())


def memory_limit() -> tuple[float, str]:
    """In bytes, with what sets it."""
    if sys.platform == "win32":  # it commits memory when asked, so the allocation itself fails at once
        return float("inf"), "this machine has"
    import resource

    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine has")]
    limits += [(own, "this container or job may use") for own in _group_limits()]
    for kind, flag in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        limits.append((resource.getrlimit(kind)[0], f"this process may use, by ulimit {flag},"))
    return min(limit for limit in limits if limit[0] > 0)


def memory_for_caches() -> float:
    limit, _ = memory_limit()
    return (limit if limit < float("inf") else _ASSUMED_MEMORY) / 4


def require_memory(needed: float, what: str, advice: str) -> None:
    if needed and needed > (limit := memory_limit())[0]:
        raise MemoryError(
            f"{what} would need about {_size(needed)}, and {limit[1]} {_size(limit[0])}. {advice}."
        )


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"
