"""What every reader takes and yields."""

import importlib
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pandas as pd

CHUNK_CELLS = 500_000


class InputError(ValueError):
    """A mistake in the user's files or flags."""


class InputWarning(UserWarning):
    """Something in the user's files that was read one way and may have been meant another."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


@dataclass(frozen=True)
class ReadOptions:
    """How to read text and spreadsheets. `None` means: work it out from the file."""

    sep: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    encoding: str = "utf-8-sig"
    expected_names: frozenset[str] = frozenset()  # a row that has all of these is the header


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file, indexed by the row numbers that its owner sees."""

    path: Path
    cells: pd.DataFrame
    decimal: str = "."
    thousands: bool = False  # whether the other mark may group digits
    named: bool = True  # false if the column names were made up from positions
    typed: bool = False  # whether the format tells text from numbers
    sparse: bool = False  # whether an absent column means zeros

    def where(self, position: int, column: str) -> str:
        return f"{self.path}, row {self.cells.index[position]}, column {column!r}"


def rows_per_chunk(width: int) -> int:
    return max(1, CHUNK_CELLS // max(width, 1))


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error}; install it with: pip install 'mtlmnn[{extra}]'") from error


def listing(names: Iterable[object], most: int = 12) -> str:
    """Return the first few of `names`, for a message."""
    items = [repr(str(name)) for name in names]
    if len(items) > most:
        return f"{', '.join(items[: most - 1])}, ..., {items[-1]} ({len(items)} in all)"
    return ", ".join(items)
