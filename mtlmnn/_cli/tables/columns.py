"""Which column plays which part, and where a model's columns are in a new file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .base import Chunk, InputError, listing, warn
from .cells import MINUS_ELSEWHERE, NO_VALUE, clean, column_texts, is_word, looks_numeric
from .checks import AS_TYPED
from .layout import HEAD_ROWS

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


_SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class ColumnChoices:
    """The parts that the user gave to columns, each by name or by position."""

    labels: Sequence[str] = ()
    task: str | None = None
    task_per_file: bool = False
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: str = "error"
    weight: str | None = None
    group: str | None = None


class Parts(NamedTuple):
    """Names of columns. The last three have one or none."""

    features: list[str]
    categorical: list[str]
    labels: list[str]
    task: list[str]
    weight: list[str]
    group: list[str]


def assign_parts(chunk: Chunk, choices: ColumnChoices, as_typed: bool) -> Parts:
    """What the file itself marks counts wherever the flags are silent."""
    chosen = {
        "--label": choose_columns(chunk, choices.labels, "--label"),
        "--task": choose_columns(chunk, [choices.task], "--task", one=True),
        "--sample-weight": choose_columns(chunk, [choices.weight], "--sample-weight", one=True),
        "--ignore": choose_columns(chunk, choices.ignore, "--ignore"),
        "--categorical": choose_columns(chunk, choices.categorical, "--categorical"),
    }
    flags: dict[str, str] = {}
    for flag, names in chosen.items():
        for name in names:
            if flags.setdefault(name, flag) != flag:
                raise InputError(f"column {name!r} is named after both {flags[name]} and {flag}")
    group = choose_columns(chunk, [choices.group], "--group", one=True)
    marked = {flag: [n for n in chunk.marks.get(flag, ()) if n not in (*flags, *group)] for flag in chosen}
    for name in marked["--ignore"]:
        warn(f"column {name!r} is left out, since the file holds it as a row number or an id")
    if not (labels := chosen["--label"] or marked["--label"]):
        raise InputError(
            f"use --label to say which column of {chunk.path} to predict; {describe_columns(chunk)}"
        )
    if len(labels) > 1 and (choices.task or choices.task_per_file):
        raise InputError(
            "with several labels each label is a task, so --task and --task-per-file do not apply"
        )
    task = chosen["--task"] or ([] if choices.task_per_file or len(labels) > 1 else marked["--task"])
    taken = {*flags, *group, *chunk.beside, *marked["--ignore"], *marked["--label"]}
    if not (features := [n for n in chunk.cells if n not in taken or flags.get(n) == "--categorical"]):
        raise InputError(f"{chunk.path} has no column left to learn from; {describe_columns(chunk)}")
    categorical = chosen["--categorical"] + [name for name in marked["--categorical"] if name not in taken]
    if not (chunk.typed or as_typed):
        _refuse_single_quotes(chunk, [*features, *labels, *task])
    categorical += _text_columns(chunk, [name for name in features if name not in categorical])
    weight = chosen["--sample-weight"] or marked["--sample-weight"]
    return Parts(features, categorical, labels, task, weight, group)


def _refuse_single_quotes(chunk: Chunk, names: Sequence[str]) -> None:
    for name in (name for name in names if chunk.cells[name].dtype.kind == "O"):
        for row, cell in enumerate(chunk.cells[name].iloc[:HEAD_ROWS].tolist()):
            if isinstance(cell, str) and len(cell) > 2 and cell[0] == cell[-1] == "'":
                raise InputError(
                    f"{chunk.where(row, name)} is {cell[:40]}, in single quotes; save the file with double "
                    f"quotes, or as ARFF. Otherwise {AS_TYPED}"
                )


def _text_columns(chunk: Chunk, names: Sequence[str]) -> list[str]:
    """Return those of the columns that plainly hold categories. Any others that hold words are refused."""
    plain, doubtful = [], {}
    dtypes = chunk.cells.dtypes
    for name in (name for name in names if dtypes[name].kind not in "biuf"):
        column, typed_as_text = chunk.cells[name].iloc[:_SAMPLE_ROWS], "string" in dtypes[name].name
        spread = column.iloc[:: len(column) // 10 + 1].tolist()
        if not typed_as_text and all(looks_numeric(str(cell)) for cell in spread):
            continue
        cells = column_texts(replace(chunk, cells=column.to_frame(), spelled=set()), name).tolist()
        given = [cell for cell in cells if cell and cell.casefold() not in NO_VALUE]
        words = [cell for cell in given if is_word(cell) and not MINUS_ELSEWHERE.fullmatch(cell)]
        repeats = 2 * len(set(given)) <= len(given)
        has_amounts = any(looks_numeric(cell) and not cell.isdecimal() for cell in given)
        if 2 * len(words) > len(given):
            # Amounts with units, dates and ids would be lost as categories.
            if repeats and not has_amounts and 2 * sum(word[0].isalpha() for word in words) > len(words):
                plain.append(name)
            else:
                doubtful[name] = f"{chunk.where(cells.index(words[0]), name)} is {words[0][:40]!r}"
        elif given and typed_as_text:
            if repeats and all(cell.isdecimal() or is_word(cell) for cell in given):
                plain.append(name)
            else:
                warn(f"column {name!r} is stored as text, but read as numbers; see --categorical, --ignore")
    if doubtful:
        raise InputError(
            f"{next(iter(doubtful.values()))}, which is text; make numbers of {listing(doubtful, 200)}, "
            "or name each after --categorical, --ignore or --task, or a word for a gap after --na-values"
        )
    if plain:
        warn(f"the text of {listing(plain, 200)} is taken as categories; --categorical confirms that")
    return plain
