"""Archives of arrays that are safe to open, which is the form of model files and of checkpoints.

An archive is an uncompressed `.npz` file. Its member "header" holds JSON with the kind of file, the version
of its format, the names of the arrays, and any further content. Reading runs no code from the file, and
checks every size before it allocates, so a damaged or hostile file can only raise `ArchiveError`.
"""

import json
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from .files import StrPath, atomic_write

_HEADER = "header"
# The kinds of NumPy type that need no pickle: booleans, numbers, fixed-width text and times.
_PLAIN_KINDS = "biufSUmM"


class ArchiveError(ValueError):
    """The file is damaged, foreign or too new."""


class Archive(NamedTuple):
    """What a file holds: the version of its format, its parsed JSON content, and its arrays by name."""

    version: int
    content: Any
    arrays: dict[str, np.ndarray]


def write_archive(
    path: StrPath,
    kind: str,
    version: int,
    content: Any,
    arrays: Mapping[str, np.ndarray],
    sources: Sequence[Path] = (),
) -> None:
    """Write `arrays`, and a `content` that JSON can hold, as an archive of this `kind` and `version`.

    The file appears whole or not at all, and is no more readable than the `sources` of its data.
    """
    # The header lists the arrays because no checksum covers a zip file's own directory.
    fields = {"format": kind, "version": version, "arrays": list(arrays), "content": content}
    stored = {name: _narrowed(array) for name, array in arrays.items()}
    fields["narrowed"] = [name for name, array in arrays.items() if stored[name] is not array]
    header = json.dumps(fields, allow_nan=False)
    if _HEADER in arrays:
        raise ValueError(f"the array name {_HEADER!r} is reserved")
    members = {_HEADER: np.frombuffer(header.encode(), dtype=np.uint8), **stored}
    with atomic_write(path, sources) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in members.items():
            if array.dtype.kind not in _PLAIN_KINDS:
                raise TypeError(f"an array of type {array.dtype} cannot be stored")
            # A bare ZipInfo has a fixed date, so equal content gives equal bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Return a float64 matrix in the narrowest type that loses nothing. One row rules most types out."""
    for dtype in ("f2", "f4") if array.dtype == np.float64 and array.ndim == 2 else ():
        with np.errstate(over="ignore", under="ignore"):
            if all(np.array_equal(part, part.astype(dtype)) for part in (array[:1], array)):
                return array.astype(dtype)
    return array


def is_archive(path: StrPath, kind: str) -> bool:
    """Return whether the file's header says that it is of this kind, in any version."""
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(_read_header(archive)["format"] == kind)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        return False


def _read_header(archive: zipfile.ZipFile) -> Any:
    return json.loads(_read_array(archive, f"{_HEADER}.npy").tobytes())


def read_archive(path: StrPath, kind: str, newest_version: int) -> Archive:
    """Return what `write_archive` wrote. The arrays take at most four times the memory of the file.

    Raises `ArchiveError` if the file is damaged, is of another `kind`, or is newer than `newest_version`.
    """
    with open(path, "rb") as stream:
        if stream.read(2) != b"PK":  # how every zip file starts, even one that has been cut short
            raise ArchiveError(f"{path} is not an {kind} file")
        try:
            with zipfile.ZipFile(stream) as archive:
                if f"{_HEADER}.npy" not in archive.namelist():
                    raise ArchiveError(f"{path} is not an {kind} file")
                _check_sizes(archive, os.fstat(stream.fileno()).st_size)
                header = _read_header(archive)
                if not isinstance(header, dict) or header.get("format") != kind:
                    raise ArchiveError(f"{path} is not an {kind} file")
                version = header["version"]
                if type(version) is not int or version < 1:
                    raise ValueError("its version is not a positive whole number")
                if version > newest_version:
                    raise ArchiveError(
                        f"{path} has format version {version}, and this release reads up to "
                        f"{newest_version}: upgrade mtlmnn"
                    )
                arrays = {name: _read_array(archive, f"{name}.npy") for name in set(header["arrays"])}
                arrays |= {
                    name: arrays[name].astype("f8", casting="safe")
                    for name in set(header.get("narrowed", ()))
                }
                return Archive(version, header["content"], arrays)
        except (ArchiveError, MemoryError):
            raise
        except Exception as error:  # zipfile, NumPy and json each have many ways to reject bad bytes
            raise ArchiveError(f"{path} is damaged: {error}") from error


def _check_sizes(archive: zipfile.ZipFile, file_size: int) -> None:
    """Raise if the members could unpack to more bytes than the file has."""
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has been compressed, which the format does not allow")
    claimed = sum(member.file_size for member in members)
    if claimed > file_size:
        raise ValueError(f"it claims to hold {claimed:,} bytes, but has {file_size:,}")


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Return a member in native byte order. Its shape is checked first, since NumPy allocates by it."""
    size = archive.getinfo(name).file_size
    with archive.open(name) as member:
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not a version 1.0 NumPy array")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in _PLAIN_KINDS or dtype.itemsize == 0:
            raise ValueError(f"{name} has the type {dtype}, which the format does not allow")
        if math.prod(shape) * dtype.itemsize != size - member.tell():
            raise ValueError(f"{name} claims the shape {shape}, but holds {size:,} bytes")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)
