"""`mtlmnn predict` and `mtlmnn transform`."""

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._base.familiar import require_probes
from .._dask.prediction import for_workers
from .._data.reading import feature_columns
from .._persistence.model_file import load
from .._pipeline import TableModel
from .cluster import write_folder
from .output import check_output, check_output_folder, check_task_flags, input_files, progress, read_options
from .tables.base import InputError, listing
from .tables.parquet import Piece
from .tables.queries import Queries, QueryChoices, read_queries
from .tables.write import write_table, written_columns

# A header with a name on each line. A single z1 after other columns may be a sensor's third axis.
_RESULT_COLUMNS = re.compile(
    r"^prediction(_.+)?(\n(.*\n)*(familiarity|proba|contribution)(_.+)?)?\Z|^z1(\nz\d+)+\Z|\Az1\Z",
    re.MULTILINE,
)


def run(args: argparse.Namespace) -> None:
    check_task_flags(args)
    if args.scheduler:
        check_output_folder(args.output, [args.model, *args.files])
    else:
        check_output(args.output, [args.model, *args.files], "a table of results", _holds_results)
    model = TableModel.unpack(load(args.model))
    abstains = getattr(args, "abstain_below", None) is not None
    asked = {
        args.command: True,
        "predict_proba": getattr(args, "proba", False),
        "explain": getattr(args, "explain", False),
        "score_samples": abstains,
    }
    for needed in filter(asked.get, asked):
        if not hasattr(model.estimator, needed):
            raise InputError(f"{args.model} holds a {type(model.estimator).__name__}, which has no {needed}")
    if args.scheduler:
        model = replace(model, estimator=for_workers(model.estimator))
    settings = {"n_jobs": args.n_jobs, "unseen_task": args.unseen_task}
    model.estimator.set_params(
        **{name: value for name, value in settings.items() if value and name in model.estimator.get_params()}
    )
    if abstains:
        require_probes(model.estimator)
    if args.scheduler:
        write_folder(args, model, partial(_results, args=args))
    else:
        write_table(_counted(_results(model, args.files, args)), args.output, input_files(args.files))


def _holds_results(path: Path) -> bool:
    """A table of data is as much a CSV file as one of results, so only the last columns tell them apart."""
    return _RESULT_COLUMNS.search("\n".join(written_columns(path))) is not None


def _counted(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    with progress("rows") as bar:
        for frame in frames:
            yield frame
            bar.update(len(frame))


def _results(
    model: TableModel, sources: Sequence[Path | Piece], args: argparse.Namespace
) -> Iterator[pd.DataFrame]:
    predicts = args.command == "predict"
    choices = QueryChoices(args.task, args.task_name, args.task_per_file, args.keep, args.missing)
    need_task = bool(model.tasks) and not (model.has_several_labels and predicts)
    for queries in read_queries(sources, read_options(args), choices, model, need_task):
        found = (predictions if predicts else _coordinates)(model, queries, args)
        if len(clash := queries.kept.columns.intersection(found.columns)):
            raise InputError(f"--keep {listing(clash)}: the results have a column of that name")
        # A record with gaps keeps its place, so that line n of the output answers record n of the input.
        found = found.set_axis(np.flatnonzero(queries.usable)).reindex(queries.kept.index)
        yield pd.concat([queries.kept, found], axis=1)


def _coordinates(model: TableModel, queries: Queries, args: argparse.Namespace) -> pd.DataFrame:
    width = len(model.estimator.get_feature_names_out())
    mapped = np.empty((0, width))
    if len(queries.X):
        X, task = model.inputs(queries.X, queries.task)
        mapped = model.estimator.transform(X, **task)
    return pd.DataFrame(np.asarray(mapped), columns=[f"z{at + 1}" for at in range(width)])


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
