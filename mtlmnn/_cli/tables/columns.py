"""Which column plays which part, and where a model's columns are in a new file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .cells import clean
from .table import Chunk, InputError, listing, warn

_POSITIONS = re.compile(r"(-?\d+)(?:-(-?\d+))?")


@dataclass(frozen=True)
class TableColumns:
    """The columns of a training table. A model keeps this, to find them again."""

    names: list[str]  # every column, in the order of the first file
    features: list[str]
    labels: list[str]
    task: str | None = None
    task_per_file: bool = False
    named: bool = True
    layout: dict[str, Any] = field(default_factory=dict)


def names_among(choices: Iterable[str | None]) -> frozenset[str]:
    """Return the names that the user's choices show to be in the header."""
    parts = (clean(part) for choice in choices if choice for part in choice.split(","))
    return frozenset(part for part in parts if not _POSITIONS.fullmatch(part))


def find_column(chunk: Chunk, name: str, taken: Sequence[str] = ()) -> str | None:
    """Return the column called `name`, or else the only one that differs from it just in case."""
    if name in chunk.cells:
        return name
    # Models of release 747c2c2 hold ARFF names with their escapes.
    spellings = (name.casefold(), name.casefold().replace("\\", ""))
    alike = [other for other in chunk.cells if other.casefold() in spellings and other not in taken]
    return alike[0] if len(alike) == 1 else None


def choose_columns(chunk: Chunk, choices: Iterable[str | None], flag: str, one: bool = False) -> list[str]:
    """Return the columns that the user chose by name, position or range, singly or in lists with commas."""
    names, chosen = chunk.placed, []
    for choice in (clean(choice) for choice in choices if choice is not None):
        if (name := find_column(chunk, choice)) is not None:
            chosen.append(name)
            if choice.isdecimal() and names[int(choice) - 1 : int(choice)] not in ([], [name]):
                warn(f"{flag} {choice} is taken as the column's name, not its position")
        elif "," in choice:
            chosen += choose_columns(chunk, choice.split(","), flag)
        elif not (match := _POSITIONS.fullmatch(choice)):
            raise InputError(f"{flag}: {chunk.path} has no column {choice!r}; {describe_columns(chunk)}")
        elif all(0 < abs(int(end)) <= len(names) for end in match.groups(match[1])):
            first, last = sorted(int(end) % (len(names) + 1) for end in match.groups(match[1]))
            chosen += names[first - 1 : last]
        else:
            raise InputError(f"{flag} {choice}: the columns of {chunk.path} count from 1 to {len(names)}")
    if one and len(set(chosen)) > 1:
        raise InputError(f"{flag} takes one column")
    return list(dict.fromkeys(chosen))


def describe_columns(chunk: Chunk) -> str:
    advice = "; check --sep" if chunk.cells.shape[1] == 1 else "" if chunk.named else "; check --header"
    return f"its columns are {listing(chunk.placed)}{advice}"


def align(chunk: Chunk, columns: TableColumns, needed: Sequence[str], task_advice: str = "") -> Chunk:
    """Give the columns of `chunk` the names they had in training, and check that the `needed` are there."""
    cells = chunk.cells
    if chunk.sparse:  # what the rows leave out is zero
        zeros = [name for name in dict.fromkeys(needed) if name not in cells and re.fullmatch(r"f\d+", name)]
        cells = cells.reindex(columns=[*cells, *zeros], fill_value=0.0)
    elif not chunk.named or not (columns.named or all(name in cells for name in needed)):
        cells = cells.set_axis(_names_by_position(chunk, columns, needed), axis=1)
    elif absent := [name for name in needed if name not in cells]:
        cells = cells.rename(columns={find_column(chunk, name, columns.names): name for name in absent})
    if absent := [name for name in needed if name not in cells]:
        advice = task_advice if absent == [columns.task] else ""
        raise InputError(f"{chunk.path} has no column {listing(absent)}; {describe_columns(chunk)}{advice}")
    return replace(chunk, cells=cells)


def _names_by_position(chunk: Chunk, columns: TableColumns, needed: Sequence[str]) -> list[str]:
    layouts = (
        columns.names,
        [name for name in columns.names if name in needed or name not in columns.labels],
        [name for name in columns.names if name in needed],
    )
    own = chunk.placed
    for names in layouts:
        if len(names) == len(own):
            if chunk.named:
                warn(f"the training table had no header, so the columns of {chunk.path} are taken in order")
            renamed = dict(zip(own, names, strict=True))
            return [renamed.get(name, name) for name in chunk.cells]
    widths = " or ".join(str(width) for width in sorted({len(names) for names in layouts}))
    raise InputError(
        f"{chunk.path} has {len(own)} columns; with no header to match them by, it needs {widths}"
    )
