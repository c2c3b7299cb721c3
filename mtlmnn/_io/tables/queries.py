"""Stream new rows in the form that a saved model expects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..._data.values import objects
from ..table_model import TableModel
from .cells import as_text, clean, places_among, texts
from .columns import TableColumns, align, choose_columns, names_among
from .features import count_gaps, read_columns
from .parquet import Piece
from .read import read_chunks, task_of_file
from .table import Chunk, InputError, ReadOptions, Tally, listing, warn

_TASK_FLAGS = "use --task, --task-name or --task-per-file"


@dataclass(frozen=True)
class QueryChoices:
    task: str | None = None
    task_name: str | None = None
    task_per_file: bool = False
    keep: Sequence[str] = ()
    missing: str | None = None  # None means as in training, except that rows are never dropped unasked


@dataclass(frozen=True)
class Queries:
    kept: pd.DataFrame  # every row
    usable: np.ndarray  # the rows that X and task hold
    X: pd.DataFrame
    task: np.ndarray | None


def read_queries(
    paths: Sequence[Path | Piece],
    options: ReadOptions,
    choices: QueryChoices,
    model: TableModel,
    need_task: bool,
) -> Iterator[Queries]:
    can_fill = model.preparation is not None and model.preparation.fill
    missing = choices.missing or ("median" if can_fill else "error")
    if missing == "median" and not can_fill:
        raise InputError("this model holds no medians; fit it with --missing median, or use --missing drop")
    categories = model.preparation.categories_ if model.preparation else {}
    columns = wanted = model.columns or model.own_columns()
    names = names_among([choices.task, *choices.keep]) | set(columns.features if columns.named else ())
    values = frozenset(map(as_text, model.tasks)).union(*categories.values()) - set(columns.names)
    emptied = None if missing == "error" else Tally("have gaps, so their results are empty")
    filled = Tally("had gaps filled in")
    novel: set[str] = set()
    options = replace(options, names=names, values=values, usual=columns.layout, exact=False)
    for chunk in read_chunks(paths, options):
        if not (model.columns or columns.named):
            wanted = _make_room(columns, chunk, choices, wanted)
        own_task = need_task and not (choices.task or choices.task_name or choices.task_per_file)
        needed = wanted.features + ([wanted.task] if wanted.task and own_task else [])
        needed += names_among([choices.task, *choices.keep]) if chunk.sparse else ()
        chunk = align(chunk, wanted, needed, f"; to give the task, {_TASK_FLAGS}")
        own_names = dict(zip(columns.features, wanted.features, strict=True))
        coded = {own_names[name]: known for name, known in categories.items()}
        X = read_columns(chunk, wanted.features, coded)
        gaps = count_gaps(chunk, X.isna(), filled if missing == "median" else emptied, " or --missing median")
        usable, task = ~gaps | (missing == "median"), None
        if need_task:
            task = _match_tasks(chunk, choices, wanted, model, emptied)
            usable &= pd.notna(task)
        for name in coded.keys() - novel:
            if (unknown := (places_among(coded[name], X[name].to_numpy()) < 0) & X[name].notna()).any():
                novel.add(name)
                row = int(unknown.argmax())
                warn(f"{chunk.where(row, name)}: {X[name][row]!r} is a new category, so it matches none")
        kept = {name: chunk.spelling_of(name).array for name in choose_columns(chunk, choices.keep, "--keep")}
        X = (X if usable.all() else X[usable]).set_axis(columns.features, axis=1)
        yield Queries(
            pd.DataFrame(kept, range(len(usable))), usable, X, None if task is None else task[usable]
        )
    for tally in filter(None, (filled, emptied)):
        tally.report()


def _make_room(
    columns: TableColumns, chunk: Chunk, choices: QueryChoices, before: TableColumns
) -> TableColumns:
    """For a model fitted on a bare array: its columns are those that --task and --keep leave, in order."""
    names = chunk.placed
    spare = choose_columns(chunk, [*choices.keep, choices.task], "--keep or --task")
    rest = [name for name in names if name not in [*spare, *chunk.marks.get("--ignore", ())]]
    if chunk.sparse:  # LIBSVM counts from 1, but scikit-learn writes it from 0
        first = 0 if "f0" in (names if before is columns else before.names) else 1
        indexed = [f"f{first + at}" for at in range(len(columns.names))]
        names = rest = list(dict.fromkeys([*indexed, *(name for name in rest if name.startswith("f"))]))
    for own, task in ((names, columns.task), (rest, columns.task), (rest, None)):
        if len(own) == len(columns.features) + bool(task):
            task = task and own[columns.names.index(task)]
            return TableColumns(names, [name for name in own if name != task], [], task, named=chunk.named)
    raise InputError(
        f"the model was fitted on {len(columns.names)} columns without names, but {chunk.path} has "
        f"{len(rest)}; name any others after --keep"
    )


def _match_tasks(
    chunk: Chunk, choices: QueryChoices, columns: TableColumns, model: TableModel, emptied: Tally | None
) -> np.ndarray:
    """Return each row's task as the model knows it, or None where the cell is empty."""
    known, column = list(map(as_text, model.tasks)), None
    if choices.task_name:
        cells = objects([clean(choices.task_name)])
    elif choices.task_per_file or (columns.task_per_file and not choices.task):
        cells = objects([task_of_file(chunk.path)])
    elif column := next(iter(choose_columns(chunk, [choices.task], "--task", one=True)), columns.task):
        cells = texts(chunk.spelling_of(column), chunk.gap)
        count_gaps(chunk, pd.DataFrame({column: pd.isna(cells)}), emptied)
    elif len(known) == 1:
        cells = objects(known)
    else:
        advice = "use --task-name" if model.has_several_labels else _TASK_FLAGS
        raise InputError(f"the model has the tasks {listing(known)}; {advice}")
    places = places_among(known, cells)
    new = (places < 0) & pd.notna(cells)
    if new.any() and getattr(model.estimator, "unseen_task", "error") == "error":
        row = int(new.argmax())
        place = chunk.where(row, column) if column else "--task-name" if choices.task_name else chunk.path
        advice = "" if column or choices.task_name else "use --task-name, or "
        raise InputError(
            f"{place}: the model has no task {cells[row]!r}, only {listing(known)}; "
            f"{advice}use --unseen-task shared for new tasks"
        )
    for name in set(cells[new]):
        for twin in (own for own in known if own.casefold() == name.casefold()):
            warn(f"{chunk.path}: the task {name!r} counts as new, though the model has {twin!r}")
    tasks = model.estimator.tasks_[places]
    if (places < 0).any():
        tasks = np.where(places < 0, cells, objects(model.tasks)[places])
    return np.broadcast_to(tasks, len(chunk.cells))
