"""`mtlmnn update`, which erases rows or tasks of a saved model, and then adds those of further files."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from .._base.base import fitted_model
from .._data.labels import group_rows
from .._data.values import names_of, object_array, places_in
from .._persistence.model_file import is_model_file, load, write_model
from .._pipeline import TableModel
from .._utils.text import NO_VALUE, ValueIndex, as_text, as_texts, clean, quote_names
from .fit import prepare_to_abstain
from .output import check_output, show_after_saving
from .tables.base import InputError, ReadOptions, Source
from .tables.cells import TOTAL, count_gaps, read_columns
from .tables.checks import refuse_near_matches, unify_spellings
from .tables.columns import choose_columns
from .tables.queries import QueryReader
from .tables.read import find_sources
from .tables.training import as_names


def run(args: argparse.Namespace) -> None:
    """Update the model in memory, and only then replace the file, in one step."""
    path, version = args.output or args.model, _file_version(args.model)
    check_output(path, args.files, "a model", is_model_file)
    model, sources = TableModel.unpack(load(args.model)), find_sources(args.files)
    estimator = model.estimator
    if not (hasattr(estimator, "remove") and fitted_model(estimator).index.reference.rows.batches):
        raise InputError(f"{args.model} holds no rows, so it cannot be updated; fit it again instead")
    added = _read_rows(model, sources, ReadOptions.from_flags(args)) if sources else None
    if args.remove_rows or args.remove_task:
        _remove(model, args.remove_rows, args.remove_task)
    report = _add(model, *added) if added else []
    prepare_to_abstain(estimator, args)
    # Writing now would undo another program's change, which may have been an erasure.
    if _file_version(args.model) != version:
        raise InputError(f"{args.model} was changed during the update; nothing was saved, so run it again")
    write_model(model, path, [args.model, *(source.path for source in sources)])
    size = f"{fitted_model(estimator).labels.n_rows:,} rows, {len(model.tasks):,} task(s)"
    show_after_saving(path, [*report, f"Saved {path}: {size}."])


def _file_version(path: Path) -> tuple[int, int]:
    """Return numbers that change when the file is written to or replaced."""
    return (status := path.stat()).st_ino, status.st_mtime_ns


def _remove(model: TableModel, ranges: list[range], names: list[str]) -> None:
    estimator, known = model.estimator, list(map(as_text, model.tasks))
    if model.preparation:
        raise InputError("this model's pipeline would keep values of the erased rows; fit it again instead")
    count = fitted_model(estimator).labels.n_original_rows
    if (last := max((own[-1] for own in ranges), default=0)) > count:
        raise InputError(f"--remove-rows: there is no row {last}; the model's rows count from 1 to {count}")
    places = ValueIndex(known).find(object_array(list(map(clean, names))))
    if (places < 0).any():
        raise InputError(f"the model has no task {names[places.argmin()]!r}, only {quote_names(known)}")
    if names:
        estimator.remove(task=estimator.tasks_[places])
    if ranges:
        estimator.remove(np.concatenate(ranges) - 1)


def _read_rows(model: TableModel, sources: list[Source], options: ReadOptions) -> tuple[Any, ...]:
    """Return the files' X, y, tasks and weights, with classes and tasks as the model spells them."""
    estimator, several, parts = model.estimator, model.has_several_labels, []
    n_labels = len(model.tasks) if several else 1
    # Several labels are the tasks, of which some may have been erased.
    fitted = model.columns.labels if model.columns else []
    if not (labels := options.label or (model.tasks if several or len(fitted) > 1 else fitted)):
        raise InputError("the model was fitted in Python, so use --label to name the column to predict")
    reader = QueryReader(model, replace(options, label=list(map(str, labels))), not several, to_learn=True)
    for _, _, X, task, chunk in reader.read(sources):
        names = choose_columns(chunk, reader.options.label, "--label")
        if len(names) != n_labels:
            raise InputError(f"--label must name {n_labels} column(s), as many as the model predicts")
        text = [] if is_regressor(estimator) else names
        names = names + choose_columns(chunk, [options.sample_weight], "--sample-weight", single=True)
        cells = read_columns(chunk, names, text, [], text)
        has_gaps = count_gaps(chunk, cells.drop(columns=text if several else []).isna(), reader.emptied)
        tasks = pd.Series(task, X.index, object, options.task or reader.columns.task)
        rows = X.index[~has_gaps[X.index]]
        parts.append((X.loc[rows], cells.loc[rows].set_axis(range(len(names)), axis=1), tasks.loc[rows]))
    X, cells, tasks = (pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True))
    if not len(X):
        raise InputError(f"{sources[0].path} has no usable rows")
    spelt = partial(_as_known, path=sources[0].path, as_typed=reader.options.as_typed)
    columns = [cells[at].rename(name) for at, name in enumerate(names)]
    weights = columns.pop().to_numpy(float) if options.sample_weight else None
    if several:
        y = map(partial(spelt, role="label"), columns, estimator.classes_)
        return X, pd.DataFrame(dict(zip(model.tasks, y, strict=True))), None, weights
    values = spelt(columns[0], estimator.classes_, "label") if text else columns[0].to_numpy()
    return X, values, spelt(tasks, estimator.tasks_, "task"), weights


def _as_known(cells: pd.Series, known: np.ndarray, role: str, path: Path, as_typed: bool) -> np.ndarray:
    """Return labels or tasks as the `known` ones that they spell, and new ones in the same type."""
    texts, spellings = pd.Series(as_texts(cells), name=cells.name, dtype=object), list(as_texts(known))
    places = ValueIndex(spellings).find(texts.to_numpy())
    new = texts.where(places < 0)
    if not as_typed:
        new = unify_spellings(new, role, np.zeros(len(new)))
        refuse_near_matches(path, f"the {role}", distinct := new.dropna().unique(), spellings)
        if marks := [text for text in distinct if text.casefold() in NO_VALUE or TOTAL.fullmatch(text)]:
            found = f"{path}: the new {role} {marks[0]!r} seems to mark a gap or a total"
            raise InputError(f"{found}; delete its rows, or use --as-typed if it is a {role}")
    names = as_names(new, keep_text=known.dtype.kind not in "iuf")
    return np.where(places < 0, names, object_array(names_of(known))[places])


def _add(model: TableModel, X: pd.DataFrame, y: Any, task: Any, weights: Any) -> list[str]:
    """Add the rows, and say which numbers they get. If all their tasks are new, no other task changes."""
    estimator, report = model.estimator, []
    are_new = task is not None and places_in(estimator.tasks_, task).max() < 0
    learn = estimator.add_task if are_new else estimator.partial_fit
    for _, rows in group_rows(pd.factorize(task)[0] if are_new else np.zeros(len(X), int)):
        own_weights = None if weights is None else weights[rows]
        inputs, keywords = model.prepare(X.iloc[rows], None if task is None else task[rows])
        learn(inputs, y[rows] if y.ndim == 1 else y, sample_weight=own_weights, **keywords)
        what = f"the task {as_text(task[rows[0]])!r}" if are_new else "the records"
        last = fitted_model(estimator).labels.n_original_rows
        report.append(f"Added {what} as rows {last - len(rows) + 1} to {last}.")
    return report
