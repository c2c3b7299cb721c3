"""Which role each column plays in a training table, and where a model's columns are in another file."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..._data.column_types import infer_kind
from ..._pipeline import TableColumns
from ..._utils.text import NO_VALUE, clean, is_word, looks_numeric, quote_names
from .base import Chunk, InputError, ReadOptions, warn
from .cells import ACCOUNTING_NEGATIVE, read_texts
from .checks import refuse_single_quotes
from .layout import HEAD_ROWS

# A position such as 3 or -1, or a range such as 3-7.
_POSITIONS = re.compile(r"(-?\d+)(?:-(-?\d+))?")


class ColumnRoles(NamedTuple):
    """The names of a training table's columns, by their roles. The last three lists have one name or none."""

    features: list[str]
    categorical: list[str]  # these are among the features too
    stored: list[str]  # and so are these, which hold dates, durations or vectors
    labels: list[str]
    task: list[str]
    weight: list[str]
    group: list[str]


def assign_roles(chunk: Chunk, options: ReadOptions) -> ColumnRoles:
    """Return the role of each column, given the first chunk of a training table.

    The user's flags come first, then what the file itself declares. Every remaining column is a feature.
    """
    chosen = {
        "--label": choose_columns(chunk, options.label, "--label"),
        "--target": choose_columns(chunk, [options.target], "--target", single=True),
        "--task": choose_columns(chunk, [options.task], "--task", single=True),
        "--sample-weight": choose_columns(chunk, [options.sample_weight], "--sample-weight", single=True),
        "--ignore": choose_columns(chunk, options.ignore, "--ignore"),
        "--categorical": choose_columns(chunk, options.categorical, "--categorical"),
    }
    flag_of: dict[str, str] = {}
    for flag, names in chosen.items():
        for name in names:
            if flag_of.setdefault(name, flag) != flag:
                raise InputError(f"column {name!r} is named after both {flag_of[name]} and {flag}")
    # The group is not in the check above, since the task column may also be the group.
    group = choose_columns(chunk, [options.group], "--group", single=True)
    flagged = {*flag_of, *group}
    declared = {flag: [name for name in chunk.roles.get(flag, ()) if name not in flagged] for flag in chosen}

    for name in declared["--ignore"]:
        warn(f"column {name!r} is left out, since the file holds it as a row number or an id")
    if not (labels := chosen["--label"] or chosen["--target"] or declared["--label"]):
        advice = f"use --label to name the column of {chunk.path} to predict, or --target for an amount"
        raise InputError(f"{advice}; {_list_columns(chunk)}")
    if len(labels) > 1 and (options.task or options.task_per_file):
        raise InputError("with several labels each label is a task, so leave out --task and --task-per-file")
    task = chosen["--task"] or ([] if options.task_per_file or len(labels) > 1 else declared["--task"])
    taken = {*flagged, *chunk.auxiliary, *declared["--ignore"], *declared["--label"]}
    features = [name for name in chunk.cells if name not in taken or flag_of.get(name) == "--categorical"]
    if not features:
        raise InputError(f"{chunk.path} has no column left to learn from; {_list_columns(chunk)}")
    categorical = chosen["--categorical"] + [name for name in declared["--categorical"] if name not in taken]
    if not (chunk.typed or options.as_typed):
        refuse_single_quotes(chunk, [*features, *labels, *task])
    dtypes = chunk.cells.dtypes
    others = [name for name in features if name not in categorical and dtypes[name].kind not in "biuf"]
    stored = [name for name in others if _holds_times_or_vectors(chunk, name)]
    categorical += _find_categorical(chunk, [name for name in others if name not in stored])
    weight = chosen["--sample-weight"] or declared["--sample-weight"]
    return ColumnRoles(features, categorical, stored, labels, task, weight, group)


def _holds_times_or_vectors(chunk: Chunk, name: str) -> bool:
    """Return whether the encoder would take the column's first rows for those."""
    with suppress(ValueError):  # it is text of amounts
        values = chunk.cells[name].dropna().iloc[:HEAD_ROWS].to_numpy(object)
        return infer_kind(values, name) in ("date", "duration", "vector")
    return False


def _find_categorical(chunk: Chunk, names: Sequence[str]) -> list[str]:
    """Return those of the columns that plainly hold categories, and refuse any others that hold words."""
    categorical, doubtful, dtypes = [], {}, chunk.cells.dtypes
    for name in names:
        # The first 10,000 rows decide. Ten numbers spread among them spare a look at the rest.
        column, is_stored_as_text = chunk.cells[name].iloc[:10_000], "string" in dtypes[name].name
        sample = column.iloc[:: len(column) // 10 + 1].tolist()
        if not is_stored_as_text and all(looks_numeric(str(cell)) for cell in sample):
            continue
        cells = read_texts(replace(chunk, cells=column.to_frame(), keep_as_text=set()), name).tolist()
        values = [cell for cell in cells if cell and cell.casefold() not in NO_VALUE]
        words = [cell for cell in values if is_word(cell) and not ACCOUNTING_NEGATIVE.fullmatch(cell)]
        values_repeat = 2 * len(set(values)) <= len(values)
        has_amounts = any(looks_numeric(cell) and not cell.isdecimal() for cell in values)
        if 2 * len(words) > len(values):
            # Amounts with units, ambiguous dates and ids would lose their meaning as categories.
            start_with_letters = 2 * sum(word[0].isalpha() for word in words) > len(words)
            if values_repeat and start_with_letters and not has_amounts:
                categorical.append(name)
            else:
                doubtful[name] = f"{chunk.locate(cells.index(words[0]), name)} is {words[0][:40]!r}"
        elif values and is_stored_as_text:
            if values_repeat and all(cell.isdecimal() or is_word(cell) for cell in values):
                categorical.append(name)
            else:
                warn(f"column {name!r} is stored as text, but read as numbers; see --categorical, --ignore")
    if doubtful:
        raise InputError(
            f"{next(iter(doubtful.values()))}, which is text; make numbers, or dates such as 2024-01-31, of "
            f"{quote_names(doubtful, 200)}, or name each after --categorical, --ignore or --task, or a word "
            "for a gap after --na-values"
        )
    if categorical:
        listed = quote_names(categorical, 200)
        warn(f"the text of {listed} is taken as categories; --categorical confirms that")
    return categorical


def pick_names(choices: Iterable[str | None]) -> frozenset[str]:
    """Return the user's choices of columns that are names and not positions, and so must be in the header."""
    parts = (clean(part) for choice in choices if choice for part in choice.split(","))
    return frozenset(part for part in parts if not _POSITIONS.fullmatch(part))


def choose_columns(chunk: Chunk, choices: Iterable[str | None], flag: str, single: bool = False) -> list[str]:
    """Return the names of the columns that the user chose after `flag`, each once.

    A choice is a name, a position, a range of positions, or a list of those with commas between. If it is
    also a column's name, the name wins. With `single`, choosing more than one column is an error.
    """
    names, chosen = chunk.positional, []
    for choice in (clean(choice) for choice in choices if choice is not None):
        if (name := _find_column(chunk, choice)) is not None:
            chosen.append(name)
            if choice.isdecimal() and names[int(choice) - 1 : int(choice)] not in ([], [name]):
                warn(f"{flag} {choice} is taken as the column's name, not its position")
        elif "," in choice:
            chosen += choose_columns(chunk, choice.split(","), flag)
        elif match := _POSITIONS.fullmatch(choice):
            ends = [int(match[1]), int(match[2] or match[1])]
            if not all(0 < abs(end) <= len(names) for end in ends):
                raise InputError(f"{flag} {choice}: the columns of {chunk.path} count from 1 to {len(names)}")
            first, last = sorted(end - 1 if end > 0 else len(names) + end for end in ends)
            chosen += names[first : last + 1]
        else:
            raise InputError(f"{flag}: {chunk.path} has no column {choice!r}; {_list_columns(chunk)}")
    if single and len(set(chosen)) > 1:
        raise InputError(f"{flag} takes one column")
    return list(dict.fromkeys(chosen))


def align(chunk: Chunk, columns: TableColumns, needed: Sequence[str], task_advice: str = "") -> Chunk:
    """Return the chunk with its columns named as they were in training. It must have all that are `needed`.

    Columns are matched by name if both tables have a header, and else by position. If only the task column
    is absent, the error ends with `task_advice`.
    """
    cells = chunk.cells
    if chunk.sparse:  # what the rows leave out is zero
        zeros = [name for name in dict.fromkeys(needed) if name not in cells and re.fullmatch(r"f\d+", name)]
        cells = cells.reindex(columns=[*cells, *zeros], fill_value=0.0)
    elif not chunk.named or not (columns.named or all(name in cells for name in needed)):
        renamed = _match_by_position(chunk, columns, needed)
        cells = cells.set_axis([renamed.get(name, name) for name in cells], axis=1)
    elif absent := [name for name in needed if name not in cells]:
        cells = cells.rename(columns={_find_column(chunk, name, columns.names): name for name in absent})
    if absent := [name for name in needed if name not in cells]:
        advice = task_advice if absent == [columns.task] else ""
        raise InputError(f"{chunk.path} has no column {quote_names(absent)}; {_list_columns(chunk)}{advice}")
    return replace(chunk, cells=cells)


def _match_by_position(chunk: Chunk, columns: TableColumns, needed: Sequence[str]) -> dict[str, str]:
    """Return the training table's name for each of the chunk's columns.

    The chunk may have all of the table's columns, all but the labels, or only those that are needed.
    """
    without_labels = [name for name in columns.names if name in needed or name not in columns.labels]
    only_needed = [name for name in columns.names if name in needed]
    by_width = {len(names): names for names in (only_needed, without_labels, columns.names)}
    if (width := len(chunk.positional)) not in by_width:
        widths = " or ".join(map(str, by_width))
        raise InputError(f"{chunk.path} has {width} columns; with no header to match by, it needs {widths}")
    if chunk.named:
        warn(f"the training table had no header, so the columns of {chunk.path} are taken in order")
    return dict(zip(chunk.positional, by_width[width], strict=True))


def _find_column(chunk: Chunk, name: str, taken: Sequence[str] = ()) -> str | None:
    """Return the column called `name`, or else the only one not `taken` that differs from it just in case."""
    if name in chunk.cells:
        return name
    # Model files of the first release hold ARFF names with their backslash escapes.
    spellings = (name.casefold(), name.casefold().replace("\\", ""))
    alike = [other for other in chunk.cells if other.casefold() in spellings and other not in taken]
    return alike[0] if len(alike) == 1 else None


def _list_columns(chunk: Chunk) -> str:
    """Return the end of a message about a column that was not found, with the flag that may be at fault."""
    advice = "; check --sep" if chunk.cells.shape[1] == 1 else "" if chunk.named else "; check --header"
    return f"its columns are {quote_names(chunk.positional)}{advice}"
