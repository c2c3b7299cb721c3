"""Gather files into one training table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from .cells import texts
from .columns import TableColumns, align, choose_columns, choose_task_column, describe_columns, names_among
from .features import Gaps, describe_gap, read_features, read_weights
from .formats import LIBSVM_LABEL
from .read import read_chunks, task_of_file
from .suspicions import check_classes, check_features
from .table import Chunk, InputError, ReadOptions, listing, warn

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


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


@dataclass(frozen=True)
class TrainingTable:
    columns: TableColumns
    categorical: list[str]
    X: pd.DataFrame  # NaN marks the cells to fill in
    y: np.ndarray  # with several labels, a column for each and None where one is missing
    task: np.ndarray | None
    weights: np.ndarray | None = None

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def labels(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray | pd.DataFrame:
        """`y` for an estimator, which names the tasks of several labels after a DataFrame's columns."""
        return self.y[rows] if self.y.ndim == 1 else pd.DataFrame(self.y[rows], columns=self.columns.labels)


def read_training_table(paths: Sequence[Path], options: ReadOptions, choices: ColumnChoices) -> TrainingTable:
    expected = names_among([*choices.labels, choices.task, choices.weight, *choices.categorical])
    chunks = (c for c in read_chunks(paths, replace(options, expected_names=expected)) if len(c.cells))
    if (first := next(chunks, None)) is None:
        raise InputError(f"{paths[0]} has no rows of data")
    columns, categorical, weighing = _assign_columns(first, choices)
    keys = columns.labels + ([columns.task] if columns.task else [])
    required = keys if len(columns.labels) == 1 else []
    dropped = Gaps("were dropped")
    filled = Gaps("had gaps filled in")
    unlabelled = Gaps("lack a label, and are left out of that label's task")
    frames: list[pd.DataFrame] = []
    key_blocks, weight_blocks, files = [], [], []
    for chunk in chain([first], chunks):
        chunk = align(chunk, columns, columns.features + keys + weighing)
        if extra := chunk.cells.columns.difference(columns.names, sort=False).tolist():
            if not chunk.sparse:
                warn(f"{chunk.path}: left out {listing(extra)}, which {first.path} does not have")
            else:
                columns = replace(columns, names=columns.names + extra, features=columns.features + extra)
        key_cells = np.column_stack([texts(chunk, name) for name in keys])
        key_gaps = key_cells[:, : len(required)] == ""
        if choices.missing == "error" and key_gaps.any():
            raise InputError(f"{describe_gap(chunk, required, key_gaps)}; mend it, or use --missing drop")
        X, gaps = read_features(chunk, columns.features, categorical, choices.missing, training=not frames)
        weights = [read_weights(chunk, name, choices.missing) for name in weighing]
        fatal = np.column_stack([gaps & (choices.missing == "drop"), key_gaps, *map(np.isnan, weights)])
        keep = fatal.sum(axis=1) == 0
        dropped.add(chunk, columns.features + required + weighing, fatal)
        filled.add(chunk, columns.features, gaps & keep[:, None])
        unlabelled.add(chunk, keys, (key_cells == "") & keep[:, None])
        frames.append(X[keep])
        key_blocks.append(key_cells[keep])
        weight_blocks += [own[keep] for own in weights]
        files.append(chunk.path)

    if first.sparse:
        columns = replace(columns, features=sorted(columns.features, key=lambda name: (len(name), name)))
        frames = [frame.reindex(columns=columns.features, fill_value=0.0) for frame in frames]
    X = pd.concat(frames, ignore_index=True)
    if X.empty:
        raise InputError(f"every row has a gap, so none is left; the first: {dropped.first}")
    for gaps_found in (dropped, filled, unlabelled):
        gaps_found.report()
    check_features(X, categorical)
    by_key = dict(zip(keys, np.concatenate(key_blocks).T, strict=True))
    for name in columns.labels:
        check_classes(name, by_key[name])
    labels = [
        _as_values(by_key[name], keep_text=first.typed and first.cells[name].dtype.kind not in "iuf")
        for name in columns.labels
    ]
    task = _as_values(by_key[columns.task], keep_text=False) if columns.task else None
    if columns.task_per_file:
        task = np.repeat(_tasks_of_files(files), [len(frame) for frame in frames])
    return TrainingTable(
        columns, categorical, X, _stack(labels), task, np.concatenate(weight_blocks) if weighing else None
    )


def _assign_columns(chunk: Chunk, choices: ColumnChoices) -> tuple[TableColumns, list[str], list[str]]:
    """Return the columns, those of them that are categorical, and the one of weights if there is one."""
    if not choices.labels and not chunk.sparse:
        raise InputError(
            f"use --label to say which column of {chunk.path} to predict; {describe_columns(chunk)}"
        )
    parts = {
        "--label": choose_columns(chunk, choices.labels or [LIBSVM_LABEL], "--label"),
        "--task": [choose_task_column(chunk, choices.task)] if choices.task else [],
        "--sample-weight": choose_columns(
            chunk, [choices.weight] if choices.weight else [], "--sample-weight"
        ),
        "--ignore": choose_columns(chunk, choices.ignore, "--ignore"),
        "--categorical": choose_columns(chunk, choices.categorical, "--categorical"),
    }
    if len(parts["--sample-weight"]) > 1:
        raise InputError("--sample-weight takes one column")
    flags: dict[str, str] = {}
    for flag, names in parts.items():
        for name in names:
            if flags.setdefault(name, flag) != flag:
                raise InputError(f"column {name!r} is named after both {flags[name]} and {flag}")
    if len(parts["--label"]) > 1 and (choices.task or choices.task_per_file):
        raise InputError(
            "with several labels each label is a task, so --task and --task-per-file do not apply"
        )
    features = [name for name in chunk.cells if flags.get(name, "--categorical") == "--categorical"]
    if not features:
        raise InputError(f"{chunk.path} has no column left to learn from; {describe_columns(chunk)}")
    task = parts["--task"][0] if choices.task else None
    columns = TableColumns(
        list(chunk.cells), features, parts["--label"], task, choices.task_per_file, chunk.named
    )
    return columns, parts["--categorical"], parts["--sample-weight"]


def _as_values(cells: np.ndarray, keep_text: bool) -> np.ndarray:
    """Return labels or tasks as whole numbers if that changes the spelling of none, and else as text."""
    present = cells != ""
    if not keep_text and all(map(_WHOLE_NUMBER.fullmatch, set(cells[present]))):
        cells = np.where(present, cells, "0").astype(np.int64)
    if not present.all():
        cells = cells.astype(object)
        cells[~present] = None
    return cells


def _stack(labels: list[np.ndarray]) -> np.ndarray:
    return labels[0] if len(labels) == 1 else np.column_stack(labels)


def _tasks_of_files(files: list[Path]) -> np.ndarray:
    owners: dict[str, Path] = {}
    for path in files:
        if (owner := owners.setdefault(task_of_file(path), path)) != path:
            raise InputError(f"{owner} and {path} would both be the task {task_of_file(path)!r}; rename one")
    return np.array([task_of_file(path) for path in files], dtype=object)
