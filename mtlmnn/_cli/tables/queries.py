"""Stream new rows in the form that a saved model expects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..._data.values import objects
from ..._pipeline import TableModel
from .base import Chunk, InputError, ReadOptions, Tally, listing, warn
from .cells import as_text, clean, column_texts, count_gaps, places_among, read_columns
from .checks import AS_TYPED, loose_key
from .columns import TableColumns, align, choose_columns, names_among
from .parquet import Piece
from .read import read_chunks, task_of_file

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
    kept: pd.DataFrame  # every record
    usable: np.ndarray  # the records that X and task hold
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
    void = Tally("hold no data, so their results are empty")
    options = replace(options, names=names, values=values, usual=columns.layout, exact=False)
    na_values = [*options.na_values, *columns.layout.get("na_values", ())]
    options = replace(options, na_values=na_values, as_typed=options.as_typed or "as_typed" in columns.layout)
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
            task = _match_tasks(chunk, choices, wanted, model, emptied, options.as_typed)
            usable &= pd.notna(task)
        for name, known in coded.items():
            if (new := (places_among(known, X[name].to_numpy()) < 0) & X[name].notna()).any():
                if not options.as_typed:
                    _refuse_twins(chunk.path, f"column {name!r}", X[name][new].unique(), known)
                if name not in novel:
                    novel.add(name)
                    row = int(new.argmax())
                    warn(f"{chunk.where(row, name)}: {X[name][row]!r} is a new category, so it matches none")
        if chunk.void is not None:
            void.add(len(chunk.void), f"{chunk.path}, row {chunk.void.index[0]}")
        X = (X if usable.all() else X[usable]).set_axis(columns.features, axis=1)
        answered = chunk.records.isin(chunk.cells.index[usable])
        yield Queries(_kept(chunk, choices.keep), answered, X, None if task is None else task[usable])
    for tally in filter(None, (filled, emptied, void)):
        tally.report()


def _kept(chunk: Chunk, keep: Sequence[str]) -> pd.DataFrame:
    names = choose_columns(chunk, keep, "--keep")
    kept = pd.DataFrame({name: chunk.spelling_of(name) for name in names}, chunk.cells.index)
    if chunk.void is not None:
        kept = pd.concat([kept, chunk.void.set_axis(chunk.cells.columns, axis=1)[names]]).sort_index()
    return kept.reset_index(drop=True)


def _refuse_twins(path: Path, what: str, new: Iterable[str], known: Iterable[str]) -> None:
    """A value that differs from one of the model's only by a slip must not count as new."""
    by_key = {loose_key(text): text for text in known}
    for text in new:
        if (twin := by_key.get(loose_key(text))) is not None:
            raise InputError(
                f"{path}: {what} has {text!r}, and the model has {twin!r}; if they are one, "
                f"spell them alike. Otherwise {AS_TYPED}"
            )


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
    chunk: Chunk,
    choices: QueryChoices,
    columns: TableColumns,
    model: TableModel,
    emptied: Tally | None,
    as_typed: bool,
) -> np.ndarray:
    """Return each row's task as the model knows it, or None where the cell is empty."""
    known, column = list(map(as_text, model.tasks)), None
    if choices.task_name:
        cells = objects([clean(choices.task_name)])
    elif choices.task_per_file or (columns.task_per_file and not choices.task):
        cells = objects([task_of_file(chunk.path)])
    elif column := next(iter(choose_columns(chunk, [choices.task], "--task", one=True)), columns.task):
        cells = column_texts(chunk, column, chunk.na_words - set(known))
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
    if new.any() and not as_typed:
        _refuse_twins(chunk.path, "the task", set(cells[new]), known)
    tasks = model.estimator.tasks_[places]
    if (places < 0).any():
        tasks = np.where(places < 0, cells, objects(model.tasks)[places])
    return np.broadcast_to(tasks, len(chunk.cells))
