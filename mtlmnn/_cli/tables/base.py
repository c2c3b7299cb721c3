"""What every reader takes and yields."""

import gzip
import importlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import pandas as pd

CHUNK_CELLS = 1_000_000
UTF8 = "utf-8-sig"
_MOST_NOTES = 10


class InputError(ValueError):
    """A mistake in the user's files or flags."""


class InputWarning(UserWarning):
    """Something in the user's files that was read one way and may have been meant another."""


def warn(message: str) -> None:
    if (notes := _notes.get()) is None:
        warnings.warn(message, InputWarning, stacklevel=2)
    else:
        notes.append(message)


@dataclass(frozen=True)
class ReadOptions:
    """The layout flags, where `None` means "work it out", and what is known of the table beforehand."""

    sep: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    encoding: str = UTF8
    sheet: str | None = None
    format: str | None = None
    na_values: Sequence[str] = ()  # codes for a missing value, in any column
    as_typed: bool = False  # whether NA, Subtotal and each spelling are values of their own
    n_jobs: int = -1
    names: frozenset[str] = frozenset()  # a row that has all of these is the header
    values: frozenset[str] = frozenset()  # a model's tasks and categories: a row that has one is data
    exact: bool = True  # whether a number's last digits are worth a slower parser
    usual: Mapping[str, Any] = field(default_factory=dict)  # the layout of a model's training table


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file, indexed by the row numbers that its owner sees."""

    path: Path
    cells: pd.DataFrame
    decimal: str = "."
    thousands: bool = False  # whether the other mark may group digits
    gap: str = "?"  # the text, apart from none, that stands for no value
    na_values: Sequence[str] = ()  # as in `ReadOptions`
    na_words: frozenset[str] = frozenset()  # which stand for no value in a label or a task
    # Records that are not in `cells` since they hold no data, such as those with only a name.
    void: pd.DataFrame | None = None
    named: bool = True  # false if the column names were made up from positions
    typed: bool = False  # whether the format tells text from numbers
    sparse: bool = False  # whether an absent column means zeros
    found: Mapping[str, Any] = field(default_factory=dict)  # what a model should remember, beside the flags
    marks: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the flags that a file gives columns
    beside: Sequence[str] = ()  # last columns, such as an index, that have no position and are no features
    # Positions, shared by a file's chunks. After the first, other columns may arrive as numbers.
    spelled: set[int] = field(default_factory=set)

    @property
    def placed(self) -> list[str]:
        """The columns that have a position."""
        return [name for name in self.cells if name not in self.beside]

    @property
    def records(self) -> pd.Index:
        """The row numbers of all records, void ones too."""
        return self.cells.index if self.void is None else self.cells.index.union(self.void.index)

    def spelling_of(self, name: str) -> pd.Series:
        """Return the column, and have the file's later chunks keep it as typed."""
        self.spelled.add(self.cells.columns.get_loc(name))
        return self.cells[name]

    def where(self, position: int, column: str) -> str:
        return f"{self.path}, row {self.cells.index[position]}, column {column!r}"


@dataclass
class Tally:
    """Counts rows of one fate, to report them once."""

    outcome: str
    rows: int = 0
    first: str = ""
    gaps: Counter[str] = field(default_factory=Counter)  # by column

    def add(self, rows: int, first: str, gaps: Mapping[str, int] | None = None) -> None:
        self.rows, self.first = self.rows + rows, self.first or first
        self.gaps.update(gaps)

    def report(self) -> None:
        if (notes := _notes.get()) is not None:
            notes.append(self)
        elif self.rows:
            most = ", ".join(f"{count:,} in {name!r}" for name, count in self.gaps.most_common(_MOST_NOTES))
            by_column = f"; the most gaps: {most}" if len(self.gaps) > 1 else ""
            warn(f"{self.rows:,} row(s) {self.outcome}; the first: {self.first}{by_column}")


Notes = list[str | Tally]
_notes: ContextVar[Notes | None] = ContextVar("notes", default=None)


@contextmanager
def taking_notes() -> Iterator[Notes]:
    """Holds this thread's warnings back, for a worker to return them."""
    token = _notes.set(notes := Notes())
    try:
        yield notes
    finally:
        _notes.reset(token)


def report_notes(by_piece: Iterable[Notes]) -> None:
    messages, tallies = dict[str, None](), dict[str, Tally]()
    for note in chain.from_iterable(by_piece):
        if isinstance(note, Tally):
            tallies.setdefault(note.outcome, Tally(note.outcome)).add(note.rows, note.first, note.gaps)
        else:
            messages[note] = None
    for message in list(messages)[:_MOST_NOTES]:
        warn(message)
    if len(messages) > _MOST_NOTES:
        warn(f"the workers had {len(messages) - _MOST_NOTES:,} more warning(s)")
    for tally in tallies.values():
        tally.report()


def rows_per_chunk(width: int) -> int:
    # pandas has a cost for each column of each chunk, so very wide tables get larger ones.
    return max(1, CHUNK_CELLS // min(max(width, 1), 2_000))


def open_file(path: Path, encoding: str | None = None) -> IO[Any]:
    """Open the file for text, or with no encoding for bytes."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt" if encoding else "rb", encoding=encoding)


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
