"""Writing files so that they are replaced whole or not at all, and expose no more than their sources."""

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


def _descriptor(path: StrPath) -> int | None:
    """The open descriptor that a name such as /dev/stdout stands for, if it does."""
    link = Path(path)
    while link.exists():
        if link.name.isdecimal() and link.parent.resolve() == Path("/dev/fd").resolve():
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def is_stream(path: StrPath) -> bool:
    """Whether `path` is written to in place: a pipe, a device or an open descriptor."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def require_writable(path: StrPath) -> None:
    """Raise now the OSError that `atomic_write` would raise after the work."""
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    if os.path.isdir(path) or not is_stream(path):
        _group_of_new_files(Path(os.path.realpath(path)).parent)


def _group_of_new_files(folder: Path) -> int:
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            return os.fstat(probe.fileno()).st_gid
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None


def allowed_mode(target: Path, sources: Sequence[Path]) -> int:
    """The most permissions with which a new `target` is open to nobody who cannot read all the `sources`."""
    group, mode = _group_of_new_files(target.parent), 0o777
    # A closed folder on the way protects a file too, unless the target is also inside it.
    folders = {folder for source in sources for folder in source.resolve().parents} - set(target.parents)
    for path in filter(Path.exists, [*sources, *folders]):
        status = path.stat()
        granted = status.st_mode & (0o111 if stat.S_ISDIR(status.st_mode) else 0o444)
        if not granted & stat.S_IRWXO:
            mode &= ~stat.S_IRWXO
        if not granted & (stat.S_IRWXG if status.st_gid == group else stat.S_IRWXO):
            mode &= ~stat.S_IRWXG
    return mode


def _draft_prefix(target: Path) -> str:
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
        descriptor = _descriptor(path)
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
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
