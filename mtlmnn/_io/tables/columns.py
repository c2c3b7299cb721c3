"""Which column plays which part, and where a model's columns are in a new file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from .cells import clean
from .table import Chunk, InputError, listing, warn


@dataclass(frozen=True)
class TableColumns:
    """The columns of a training table. A model keeps this, to find them again."""

    names: list[str]  # every column, in the order of the first file
    features: list[str]
    labels: list[str]
    task: str | None = None
    task_per_file: bool = False
    named: bool = True


def is_position(choice: str) -> bool:
    return choice.removeprefix("-").isdecimal()


def names_among(choices: Iterable[str | None]) -> frozenset[str]:
    """Return the names that the user's choices show to be in the header."""
    parts = (clean(part) for choice in choices if choice for part in choice.split(","))
    return frozenset(part for part in parts if not is_position(part))


def find_column(chunk: Chunk, name: str, taken: Sequence[str] = ()) -> str | None:
    """Return the column called `name`, or else the only one that differs from it just in case."""
    if name in chunk.cells:
        return name
    alike = [other for other in chunk.cells if other.casefold() == name.casefold() and other not in taken]
    return alike[0] if len(alike) == 1 else None


def choose_columns(chunk: Chunk, choices: Iterable[str], flag: str) -> list[str]:
    """Return the columns that the user chose by name or by position, singly or in lists with commas."""
    names = list(chunk.cells)
    chosen = []
    for choice in map(clean, choices):
        if (name := find_column(chunk, choice)) is not None:
            chosen.append(name)
            if choice.isdecimal() and names.index(name) + 1 != int(choice) <= len(names):
                warn(f"{flag} {choice} is taken as the column's name, not its position")
        elif "," in choice:
            chosen += choose_columns(chunk, choice.split(","), flag)
        elif not is_position(choice):
            raise InputError(f"{flag}: {chunk.path} has no column {choice!r}; {describe_columns(chunk)}")
        elif 0 < abs(position := int(choice)) <= len(names):
            chosen.append(names[position - 1 if position > 0 else position])
        else:
            raise InputError(f"{flag} {choice}: the columns of {chunk.path} count from 1 to {len(names)}")
    return list(dict.fromkeys(chosen))


def choose_task_column(chunk: Chunk, choice: str) -> str:
    chosen = choose_columns(chunk, [choice], "--task")
    if len(chosen) > 1:
        raise InputError("--task takes one column")
    return chosen[0]


def describe_columns(chunk: Chunk) -> str:
    advice = "; check --sep" if chunk.cells.shape[1] == 1 else "" if chunk.named else "; check --header"
    return f"its columns are {listing(chunk.cells)}{advice}"


def align(chunk: Chunk, columns: TableColumns, needed: Sequence[str], task_advice: str = "") -> Chunk:
    """Give the columns of `chunk` the names they had in training, and check that the `needed` are there."""
    if chunk.sparse:
        optional = set(columns.features) if any(name in chunk.cells for name in columns.names) else set()
        found = {name: name for name in needed if name in chunk.cells or name in optional}
    elif chunk.named and (columns.named or all(name in chunk.cells for name in needed)):
        found = {name: match for name in needed if (match := find_column(chunk, name, columns.names))}
    else:
        chunk = _name_by_position(chunk, columns, needed)
        found = {name: name for name in chunk.cells}
    if absent := [name for name in needed if name not in found]:
        advice = task_advice if absent == [columns.task] else ""
        raise InputError(f"{chunk.path} has no column {listing(absent)}; {describe_columns(chunk)}{advice}")
    renamed = {match: name for name, match in found.items() if match != name}
    return replace(chunk, cells=chunk.cells.rename(columns=renamed)) if renamed else chunk


def _name_by_position(chunk: Chunk, columns: TableColumns, needed: Sequence[str]) -> Chunk:
    layouts = (
        columns.names,
        [name for name in columns.names if name in needed or name not in columns.labels],
        [name for name in columns.names if name in needed],
    )
    for names in layouts:
        if len(names) == chunk.cells.shape[1]:
            if chunk.named:
                warn(f"the training table had no header, so the columns of {chunk.path} are taken in order")
            return replace(chunk, cells=chunk.cells.set_axis(names, axis=1))
    widths = " or ".join(str(width) for width in sorted({len(names) for names in layouts}))
    raise InputError(
        f"{chunk.path} has {chunk.cells.shape[1]} columns; with no header to match them by, it needs {widths}"
    )
