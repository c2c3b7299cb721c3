"""Stream new rows in the form that a saved model expects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..table_model import TableModel
from .cells import as_text, clean, texts
from .columns import TableColumns, align, choose_columns, choose_task_column, names_among
from .features import Gaps, describe_gap, read_features
from .read import read_chunks, task_of_file
from .table import Chunk, InputError, ReadOptions, listing, warn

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
    paths: Sequence[Path], options: ReadOptions, choices: QueryChoices, model: TableModel, need_task: bool
) -> Iterator[Queries]:
    can_fill = model.preparation is not None and model.preparation.fill
    missing = choices.missing or ("median" if can_fill else "error")
    if missing == "median" and not can_fill:
        raise InputError("this model holds no medians; fit it with --missing median, or use --missing drop")
    categories = model.preparation.categories_ if model.preparation else {}
    columns = model.columns or _columns_of_estimator(model)
    expected = names_among([choices.task, *choices.keep]) | set(columns.features if columns.named else ())
    gaps_found = Gaps(
        "had gaps filled in" if missing == "median" else "have gaps, so their results are empty"
    )
    novel: set[str] = set()
    for chunk in read_chunks(paths, replace(options, expected_names=expected)):
        wanted = columns if model.columns or columns.named else _make_room(columns, chunk, choices)
        own_task = need_task and not (choices.task or choices.task_name or choices.task_per_file)
        needed = wanted.features + ([wanted.task] if wanted.task and own_task else [])
        chunk = align(chunk, wanted, needed, f"; to give the task, {_TASK_FLAGS}")
        X, gaps = read_features(chunk, wanted.features, categories, missing, training=False)
        gaps_found.add(chunk, wanted.features, gaps)
        usable = (gaps.sum(axis=1) == 0) | (missing == "median")
        task = None
        if need_task:
            task = _match_tasks(chunk, choices, wanted, model, missing, gaps_found)
            usable &= pd.notna(task)
        for name in set(categories) - novel:
            if (unknown := (X[name].notna() & ~X[name].isin(categories[name])).to_numpy()).any():
                novel.add(name)
                row = int(unknown.argmax())
                warn(f"{chunk.where(row, name)}: {X[name][row]!r} is a new category, so it matches none")
        kept = chunk.cells[choose_columns(chunk, choices.keep, "--keep")].reset_index(drop=True)
        yield Queries(
            kept, usable, X[usable], None if task is None else np.array(task[usable].tolist(), object)
        )
    gaps_found.report()


def _columns_of_estimator(model: TableModel) -> TableColumns:
    named = hasattr(model.estimator, "feature_names_in_")
    made_up = (f"column{at + 1}" for at in range(model.estimator.n_features_in_))
    names = list(model.estimator.feature_names_in_ if named else made_up)
    task = None if model.task_position is None else names[model.task_position]
    return TableColumns(names, [name for name in names if name != task], [], task, named=named)


def _make_room(columns: TableColumns, chunk: Chunk, choices: QueryChoices) -> TableColumns:
    """For a model fitted on a bare array: its columns are those that --task and --keep leave, in order."""
    names = list(chunk.cells)
    spare = choose_columns(chunk, [*choices.keep, *filter(None, [choices.task])], "--keep or --task")
    rest = [name for name in names if name not in spare]
    for own, task in ((names, columns.task), (rest, columns.task), (rest, None)):
        if len(own) == len(columns.features) + bool(task):
            task = task and own[columns.names.index(task)]
            return TableColumns(names, [name for name in own if name != task], [], task, named=chunk.named)
    raise InputError(
        f"the model was fitted on {len(columns.names)} columns without names, but {chunk.path} has "
        f"{len(rest)}; name any others after --keep"
    )


def _match_tasks(
    chunk: Chunk, choices: QueryChoices, columns: TableColumns, model: TableModel, missing: str, found: Gaps
) -> np.ndarray:
    """Return each row's task as the model knows it, or None where the cell is empty."""
    known = {as_text(task): task for task in model.tasks}
    column = None
    if choices.task_name:
        cells = np.full(len(chunk.cells), clean(choices.task_name), dtype=object)
    elif choices.task_per_file or (columns.task_per_file and not choices.task):
        cells = np.full(len(chunk.cells), task_of_file(chunk.path), dtype=object)
    elif column := choose_task_column(chunk, choices.task) if choices.task else columns.task:
        cells = texts(chunk, column)
        if missing == "error" and (cells == "").any():
            raise InputError(
                f"{describe_gap(chunk, [column], cells[:, None] == '')}; mend it, or use --missing drop"
            )
        found.add(chunk, [column], cells[:, None] == "")
    elif len(known) == 1:
        cells = np.full(len(chunk.cells), next(iter(known)), dtype=object)
    else:
        advice = "use --task-name" if model.has_several_labels else _TASK_FLAGS
        raise InputError(f"the model has the tasks {listing(known)}; {advice}")
    tasks = np.empty(len(cells), dtype=object)
    for row, cell in enumerate(cells):
        # A spreadsheet or a join may have turned task 3 into 3.0, or back.
        spelling = next((s for s in (cell, cell.removesuffix(".0"), cell + ".0") if s in known), None)
        if spelling is None and cell and getattr(model.estimator, "unseen_task", "error") == "error":
            place = chunk.where(row, column) if column else "--task-name" if choices.task_name else chunk.path
            advice = "" if column or choices.task_name else "use --task-name, or "
            raise InputError(
                f"{place}: the model has no task {cell!r}, only {listing(known)}; "
                f"{advice}use --unseen-task shared for new tasks"
            )
        tasks[row] = (cell or None) if spelling is None else known[spelling]
    return tasks
