"""What every reader takes and yields, and how it tells the user about a problem."""

import gzip
import importlib
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple

import pandas as pd

from ..._utils.arrays import batch_size

# The codec for UTF-8 that also skips the byte-order mark which Windows programs write.
UTF8 = "utf-8-sig"
# The most columns that one warning lists, and the most warnings that are passed on from a cluster's
# workers. Chosen by judgement, to fit on a screen.
_MAX_LISTED = 10


class InputError(ValueError):
    """A mistake in the user's files or flags."""


class InputWarning(UserWarning):
    """Something in the user's files that was read in one way, and may have been meant in another."""


class Source(NamedTuple):
    """A file to read, or for a cluster's worker a part of a Parquet file."""

    path: Path
    folder: Path | None = None  # the Parquet folder that the user named, if the file was found in one
    groups: range | None = None  # the Parquet row groups to read; None is all of them
    n_rows: int = 0  # the number of rows in `groups`, if those are given


@dataclass(frozen=True)
class ReadOptions:
    """The user's flags on how to read a table, under their own names, and what is known of it already."""

    # The columns' roles. Each is given as typed: by name, position, range or list.
    label: Sequence[str] = ()
    task: str | None = None
    task_per_file: bool = False
    task_name: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()
    sample_weight: str | None = None
    group: str | None = None
    target: str | None = None  # takes the place of `label`, and is read as numbers

    # The files' layout. None has it worked out from each file.
    sep: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    encoding: str = UTF8
    sheet: str | None = None
    format: str | None = None

    # The treatment of cells.
    missing: str | None = None  # None takes gaps in features, and refuses all other unusable cells
    na_values: Sequence[str] = ()  # the user's codes for a missing value, in any column
    as_typed: bool = False  # whether NA, Subtotal and each spelling are taken as ordinary values
    n_jobs: int = -1

    # These are no flags.
    known_names: frozenset[str] = frozenset()  # a row that has all of these is the header
    known_values: frozenset[str] = frozenset()  # a model's tasks and categories: a row that has one is data
    exact: bool = True  # whether a number's last digits are worth a slower parser
    remembered: Mapping[str, Any] = field(default_factory=dict)  # the layout of a model's training table

    @classmethod
    def from_flags(cls, args: Namespace) -> "ReadOptions":
        """Return the options of a parsed command line. Flags that it lacks or omits keep their defaults."""
        given = {name: value for name, value in vars(args).items() if value is not None}
        options = cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})
        if sum(map(bool, (options.task, options.task_per_file, options.task_name))) > 1:
            raise InputError("give the task in one way only: --task, --task-per-file or --task-name")
        if options.target and options.label:
            raise InputError("give --label for classes, or --target for an amount, not both")
        return options


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file, with all that is needed to interpret their cells."""

    path: Path
    cells: pd.DataFrame  # indexed by the row numbers that the user sees in the file
    decimal: str = "."
    thousands: bool = False  # whether the other mark may group digits
    gap: str = "?"  # the text that stands for a missing value, as an empty cell does
    na_values: Sequence[str] = ()  # as in `ReadOptions`
    na_words: frozenset[str] = frozenset()  # the words that stand for a missing label or task
    void: pd.DataFrame | None = None  # the void records, which are not in `cells`
    named: bool = True  # false if the column names were made up from positions
    typed: bool = False  # whether the format tells text from numbers
    sparse: bool = False  # whether an absent column means zeros
    layout: Mapping[str, Any] = field(default_factory=dict)  # what was detected, for a model to remember
    # The roles that the file itself gives to columns, under the flag that would do so, such as "--label".
    roles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    auxiliary: Sequence[str] = ()  # last columns, such as an index, that have no position and are no features
    # Positions of the columns that must not be parsed as numbers. A file's chunks share this one set.
    keep_as_text: set[int] = field(default_factory=set)

    @property
    def positional(self) -> list[str]:
        """The names of the columns that the user can choose by position, in order."""
        return [name for name in self.cells if name not in self.auxiliary]

    @property
    def records(self) -> pd.Index:
        """The row numbers of all records, void ones too, in order."""
        return self.cells.index if self.void is None else self.cells.index.union(self.void.index)

    def take_as_typed(self, name: str) -> pd.Series:
        """Return a column, and have the file's later chunks keep it as text, so that 007 stays 007."""
        self.keep_as_text.add(self.cells.columns.get_loc(name))
        return self.cells[name]

    def locate(self, position: int, column: str) -> str:
        """Return the file, row number and column of the cell at this position in the chunk, for a message."""
        return f"{self.path}, row {self.cells.index[position]}, column {column!r}"


@dataclass
class Tally:
    """Counts the rows that were all treated in one way, so that a single warning can report them."""

    outcome: str  # completes the sentence "12 row(s) ..."
    n_rows: int = 0
    first: str = ""  # describes the first such row
    gaps: Counter[str] = field(default_factory=Counter)  # by column

    def add(self, n_rows: int, first: str, gaps: Mapping[str, int] | None = None) -> None:
        """Count further rows, of which `first` describes the first."""
        self.n_rows += n_rows
        self.first = self.first or first
        self.gaps.update(gaps)

    def report(self) -> None:
        """Warn, if any row was counted."""
        if self.n_rows:
            warn(self)

    def __str__(self) -> str:
        worst = ", ".join(f"{count:,} in {name!r}" for name, count in self.gaps.most_common(_MAX_LISTED))
        by_column = f"; the most gaps: {worst}" if len(self.gaps) > 1 else ""
        return f"{self.n_rows:,} row(s) {self.outcome}; the first: {self.first}{by_column}"


_collected: ContextVar[list[str | Tally] | None] = ContextVar("collected", default=None)


def warn(message: str | Tally) -> None:
    """Issue an `InputWarning`, or hold it back inside `collect_warnings`."""
    if (collected := _collected.get()) is None:
        warnings.warn(str(message), InputWarning, stacklevel=2)
    else:
        collected.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str | Tally]]:
    """Yield a list that receives this thread's calls of `warn`, so that a worker can return them.

    `warnings.catch_warnings` would not do: it acts on the whole process, and workers run several threads.
    """
    token = _collected.set(collected := list[str | Tally]())
    try:
        yield collected
    finally:
        _collected.reset(token)


def replay_warnings(collected: Iterable[str | Tally]) -> None:
    """Issue the warnings that workers collected, each once, with the tallies of one outcome added up."""
    messages, totals = dict[str, None](), dict[str, Tally]()
    for item in collected:
        if isinstance(item, Tally):
            totals.setdefault(item.outcome, Tally(item.outcome)).add(item.n_rows, item.first, item.gaps)
        else:
            messages[item] = None
    for message in list(messages)[:_MAX_LISTED]:
        warn(message)
    if len(messages) > _MAX_LISTED:
        warn(f"the workers had {len(messages) - _MAX_LISTED:,} more warning(s)")
    for total in totals.values():
        total.report()


def rows_per_chunk(n_columns: int) -> int:
    """Return how many rows of a table to read at a time. Each cell is held twice, as read and as a number.

    pandas has a fixed cost for each column of each chunk, so past 2,000 columns the chunks get no shorter.
    """
    return batch_size(2 * min(n_columns, 2_000))


def open_file(path: Path, encoding: str | None = None) -> IO[Any]:
    """Open a file, which may be gzipped, for reading text, or without an `encoding` for reading bytes."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt" if encoding else "rb", encoding=encoding)


def import_extra(module: str, extra: str) -> ModuleType:
    """Return an optional dependency, or raise an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error}; install it with: pip install 'mtlmnn[{extra}]'") from error
