"""The columns that `mtlmnn predict` writes. Each has one type, also in a chunk with no usable row."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .._data.reading import feature_columns
from .._pipeline import TableModel
from .tables.queries import Queries

_LISTED = 3
# One-hot columns are added up from a table of all columns, which is made for so many cells at a time.
_SLAB_CELLS = 1 << 19


def predictions(model: TableModel, queries: Queries, args: argparse.Namespace) -> pd.DataFrame:
    several, estimator = model.has_several_labels, model.estimator
    suffixes = [f"_{name}" for name in model.tasks] if several else [""]
    classes = estimator.classes_ if several else [estimator.classes_]
    labels = familiarity = np.empty((0, len(classes)))
    chances = [np.empty((0, len(known))) for known in classes]
    if len(queries.X):
        X, task = model.inputs(queries.X, queries.task)
        labels = np.asarray(estimator.predict(X, **task)).reshape(len(X), -1)
        if args.abstain_below is not None:
            familiarity = estimator.score_samples(X, **task).reshape(len(X), -1)
        if args.proba:
            chances = estimator.predict_proba(X, **task)
            chances = chances if several else [chances]
    columns = []
    for at, suffix in enumerate(suffixes):
        answer = pd.Series(labels[:, at].tolist(), dtype=_type_of(classes[at]), name=f"prediction{suffix}")
        if args.abstain_below is None:
            columns.append(answer)
        else:
            scores = pd.Series(familiarity[:, at], name=f"familiarity{suffix}")
            columns += [answer.mask(scores < args.abstain_below), scores]
    if args.proba:
        for suffix, known, block in zip(suffixes, classes, chances, strict=True):
            columns.append(pd.DataFrame(block, columns=[f"proba{suffix}_{label}" for label in known]))
    if args.explain:
        for at, (suffix, known) in enumerate(zip(suffixes, classes, strict=True)):
            tasks = np.repeat(estimator.tasks_[at : at + 1], len(queries.X)) if several else queries.task
            columns.append(_reasons(model, queries.X, tasks, known).add_suffix(suffix))
    return pd.concat(columns, axis=1)


def _type_of(names: np.ndarray) -> Any:
    """A type that allows gaps keeps class 7 from turning into 7.0 beside an empty result."""
    return pd.array(names.tolist()).dtype


def _reasons(
    model: TableModel, X: pd.DataFrame, task: np.ndarray | None, classes: np.ndarray
) -> pd.DataFrame:
    voter = {"row": "Int64", "task": _type_of(model.estimator.tasks_), "label": _type_of(classes)}
    if model.has_several_labels or len(model.tasks) == 1:
        del voter["task"]
    types = {"runner_up": _type_of(classes), "exact": "boolean"}
    for fields in (voter | {"share": float}, {"column": "string", "contribution": float}):
        types |= {f"{name}_{rank + 1}": own for rank in range(_LISTED) for name, own in fields.items()}
    parts = list(_explained(model, X, task)) or [pd.DataFrame()]
    return pd.concat(parts, ignore_index=True).reindex(columns=list(types)).astype(types)


def _explained(model: TableModel, X: pd.DataFrame, task: np.ndarray | None) -> Iterator[pd.DataFrame]:
    prepared, owners = feature_columns(model.estimator), list(X)
    if preparation := model.preparation:
        encoded = [name for name, values in preparation.categories_.items() for _ in values]
        owners = preparation.number_columns_ + encoded
    count = _LISTED if len(owners) == X.shape[1] else len(owners)
    size = _SLAB_CELLS // count + 1
    for slab in (slice(begin, begin + size) for begin in range(0, len(X), size)):
        rows, keywords = model.inputs(X.iloc[slab], None if task is None else task[slab])
        answers, voters, columns = model.estimator.explain(rows, **keywords, n_rows=_LISTED, n_columns=count)
        columns["column"] = columns["column"].map(dict(zip(prepared, owners, strict=True)))
        columns = columns.groupby(["query", "column"], sort=False)["contribution"].sum().reset_index("column")
        columns = columns.sort_values("contribution", ascending=False, kind="stable")
        voters["row"] += 1  # as the command line counts
        yield pd.concat([answers.astype(object), *_by_rank(voters), *_by_rank(columns)], axis=1)


def _by_rank(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Each query's first lines, then its second, and so on. As objects, whole numbers survive gaps."""
    ranks = table.groupby("query").cumcount().to_numpy()
    return [table[ranks == rank].astype(object).add_suffix(f"_{rank + 1}") for rank in range(_LISTED)]
