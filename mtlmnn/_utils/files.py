"""Writing files so that they are replaced whole or not at all, and expose no more than their sources.

The bytes go to a draft, a hidden file beside the target, which is renamed once it is complete. A stream, such
as a pipe or /dev/stdout, cannot be replaced, and is written to in place.
"""

import errno
import glob
import io
import os
import secrets
import stat
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

StrPath = str | os.PathLike[str]


class _Stream(io.FileIO):
    """Standard output may be a file that is being appended to, so nothing may seek back in it."""

    def seekable(self) -> bool:
        return False


def _find_descriptor(path: StrPath) -> int | None:
    """Return the open file descriptor that a name such as /dev/stdout stands for, or None."""
    link = Path(path)
    while link.exists():
        if link.name.isdecimal() and link.parent.resolve() == Path("/dev/fd").resolve():
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def is_stream(path: StrPath) -> bool:
    """Return whether `path` is written to in place: a pipe, a device or an open descriptor."""
    return _find_descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def require_writable(path: StrPath) -> None:
    """Raise now the OSError that `atomic_write` would raise after the work."""
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    if os.path.isdir(path) or not is_stream(path):
        _probe_folder(Path(os.path.realpath(path)).parent)


def _probe_folder(folder: Path) -> int:
    """Create a temporary file in the folder, which raises if that is not allowed, and return its group."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            return os.fstat(probe.fileno()).st_gid
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None


def allowed_mode(target: Path, sources: Sequence[Path]) -> int:
    """Return the widest permission bits under which a new `target` exposes nothing of the `sources`.

    A model holds its training rows, so nobody may read it who cannot read all the files that they came from.
    """
    group, mode = _probe_folder(target.parent), 0o777
    # A closed folder on the way protects a file too, unless the target is also inside it.
    folders = {folder for source in sources for folder in source.resolve().parents} - set(target.parents)
    for path in filter(Path.exists, [*sources, *folders]):
        status = path.stat()
        # What counts is permission to enter a folder, or to read a file.
        granted = status.st_mode & (0o111 if stat.S_ISDIR(status.st_mode) else 0o444)
        if not granted & stat.S_IRWXO:
            mode &= ~stat.S_IRWXO
        # If the groups differ, the target's group counts among the others for this source.
        if not granted & (stat.S_IRWXG if status.st_gid == group else stat.S_IRWXO):
            mode &= ~stat.S_IRWXG
    return mode


def _draft_prefix(target: Path) -> str:
    """Return how the names of this file's drafts begin."""
    # A long name must be cut to leave room, and its checksum keeps it apart from others that begin alike.
    name = target.name
    return f".{name}" if len(name) <= 50 else f".{name[:50]}~{zlib.crc32(os.fsencode(name)):08x}"


def remove(path: StrPath) -> None:
    """Delete a file, and any draft of it that a killed process left."""
    target = Path(os.path.realpath(path))
    drafts = target.parent.glob(f"{glob.escape(_draft_prefix(target))}.{'[0-9a-f]' * 8}.tmp")
    for file in [target, *drafts]:
        file.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: StrPath, sources: Sequence[Path] = ()) -> Iterator[IO[bytes]]:
    """Yield a binary file that takes the place of `path` only if the block ends without an error.

    It is no more readable than the file that it replaces, or than the `sources` of its content.
    """
    if is_stream(path):
        descriptor = _find_descriptor(path)
        with io.BufferedWriter(_Stream(path if descriptor is None else os.dup(descriptor), "wb")) as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f"{_draft_prefix(target)}.{secrets.token_hex(4)}.tmp")
    mode = allowed_mode(target, [target, *sources])
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode & 0o666)) as stream:
            if target.exists():
                draft.chmod(target.stat().st_mode & mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        # The user knows the target's name, and not the draft's.
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
