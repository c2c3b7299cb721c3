"""How much memory this process may use, so that work which cannot fit is refused before it starts."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# Linux lists this process's control groups in the first, and keeps their settings under the second.
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The file that holds a control group's limit, by the controller's name in versions 2 and 1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def _group_limits() -> Iterator[int]:
    """Yield the memory limit in bytes of each Linux control group that contains this process.

    A container sees its group as the root. A batch job or a service lies deeper in the tree, where the limit
    of every enclosing group applies too.
    """
    groups = dict.fromkeys(_LIMIT_FILES, "/")
    with suppress(OSError):
        for line in os.fsdecode(_OWN_GROUPS.read_bytes()).splitlines():
            _, controller, path = line.split(":", 2)
            groups[controller] = path
    for controller, name in _LIMIT_FILES.items():
        innermost = PurePosixPath(groups[controller].lstrip("/"))
        for group in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                yield int((_GROUPS / controller / group / name).read_bytes())


def memory_limit() -> tuple[float, str]:
    """Return the most bytes that this process may use, and words for a message that say what sets the limit.

    It is the least of the machine's memory, the control groups' limits and the ulimits. Memory that is in use
    already is not subtracted.
    """
    if sys.platform == "win32":  # it commits memory when asked, so the allocation itself fails at once
        return float("inf"), "this machine has"
    import resource

    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine has")]
    limits += [(n_bytes, "this container or job may use") for n_bytes in _group_limits()]
    for kind, flag in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        limits.append((resource.getrlimit(kind)[0], f"this process may use, by ulimit {flag},"))
    return min(limit for limit in limits if limit[0] > 0)


def memory_for_caches() -> float:
    """Return how many bytes a fitted model may spend on caches: a quarter of the process's limit."""
    limit, _ = memory_limit()
    return limit / 4 if limit < float("inf") else 2 << 30  # 2 GB where the limit is unknown


def require_memory(needed: float, what: str, advice: str) -> None:
    """Raise a MemoryError if `needed` bytes are more than this process may use.

    The message starts with `what`, the work that needs them, and ends with the sentence `advice`.
    """
    if not needed:  # reading the limit opens several files
        return
    limit, source = memory_limit()
    if needed > limit:
        raise MemoryError(f"{what} would need about {_size(needed)}, and {source} {_size(limit)}. {advice}.")


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"
