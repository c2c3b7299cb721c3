"""`mtlmnn predict` and `mtlmnn transform`, which stream files through a saved model.

Each column of the results keeps one type in every chunk, also in a chunk with no usable row, since a Parquet
file takes its types from the first.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from .._base.base import calibrate_familiarity, fitted_model
from .._dask.placement import copy_for_workers
from .._data.columns import feature_columns
from .._persistence.model_file import load
from .._pipeline import TableModel
from .._utils.arrays import batches
from .._utils.text import quote_names
from .cluster import write_folder
from .output import check_output, check_output_folder, progress
from .tables.base import InputError, ReadOptions, Source, warn
from .tables.queries import QueryChunk, QueryReader
from .tables.read import find_sources
from .tables.write import read_header, write_table

# How many training rows, and how many columns, `--explain` lists. Chosen by judgement.
_N_REASONS = 3

# Matches the end of a header of results, given with a name on each line. A single z1 after other columns
# does not count, since it may be a sensor's third axis.
_RESULT_COLUMNS = re.compile(
    r"(?m)^prediction(_.+)?(\n(.*\n)*(familiarity|proba|std|contribution)(_.+)?)?\Z|^z1(\nz\d+)+\Z|\Az1\Z"
)


def run(args: argparse.Namespace) -> None:
    """Load the model, and write a line of results for each record of the files."""
    if args.scheduler:
        check_output_folder(args.output, [args.model, *args.files])
    else:
        check_output(args.output, [args.model, *args.files], "a table of results", _holds_results)
    model, abstains = TableModel.unpack(load(args.model)), args.abstain_below is not None
    extras = {"predict_proba": args.proba, "explain": args.explain, "score_samples": abstains}
    for method, is_needed in {args.command: True, **extras}.items():
        if is_needed and not hasattr(model.estimator, method):
            raise InputError(f"{args.model} holds a {type(model.estimator).__name__}, which has no {method}")
    if args.std and not is_regressor(model.estimator):
        raise InputError(f"--std needs a model of amounts, and {args.model} predicts classes; see --proba")
    if args.scheduler:
        model = replace(model, estimator=copy_for_workers(model.estimator))
    for name in ("n_jobs", "unseen_task"):
        if getattr(args, name) and name in model.estimator.get_params():
            model.estimator.set_params(**{name: getattr(args, name)})
    if abstains and not fitted_model(model.estimator).novelty.held_out:
        warn(f"{args.model} was saved without its familiarity; 'mtlmnn update' stores that for later runs")
        calibrate_familiarity(model.estimator)  # once here, or each worker would have to
    sources = find_sources(args.files)
    if args.scheduler:
        write_folder(args, sources, model, partial(_answer, args=args))
    else:
        frames = _with_progress(_answer(model, sources, args))
        write_table(frames, args.output, [source.path for source in sources])


def _holds_results(path: Path) -> bool:
    """Return whether a table was written by these commands. Only its last columns can tell it from data."""
    return _RESULT_COLUMNS.search("\n".join(read_header(path))) is not None


def _with_progress(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Yield the frames, and count their rows on a progress bar."""
    with progress("rows") as bar:
        for frame in frames:
            yield frame
            bar.update(len(frame))


def _answer(model: TableModel, sources: Sequence[Source], args: argparse.Namespace) -> Iterator[pd.DataFrame]:
    """Yield the output for each chunk of the sources: the columns of `--keep`, and then the results."""
    predicts, predict = args.command == "predict", _estimate if is_regressor(model.estimator) else _predict
    needs_task = bool(model.tasks) and not (model.has_several_labels and predicts)
    for queries in QueryReader(model, ReadOptions.from_flags(args), needs_task).read(sources):
        results = predict(model, queries, args) if predicts else _transform(model, queries)
        if len(clash := queries.kept.columns.intersection(results.columns)):
            raise InputError(f"--keep {quote_names(clash)}: the results have a column of that name")
        # A record with gaps keeps its place, so that line n of the output answers record n of the input.
        results = results.set_axis(np.flatnonzero(queries.usable)).reindex(queries.kept.index)
        yield pd.concat([queries.kept, results], axis=1)


def _transform(model: TableModel, queries: QueryChunk) -> pd.DataFrame:
    """Return the mapped rows, in the columns z1, z2 and so on."""
    width = len(model.estimator.get_feature_names_out())
    mapped = np.empty((0, width))
    if len(queries.X):
        X, keywords = model.prepare(queries.X, queries.task)
        mapped = model.estimator.transform(X, **keywords)
    return pd.DataFrame(np.asarray(mapped), columns=[f"z{at + 1}" for at in range(width)])


def _estimate(model: TableModel, queries: QueryChunk, args: argparse.Namespace) -> pd.DataFrame:
    """Return a regressor's predictions, and what else the flags ask for."""
    names = ["prediction", *["std"] * args.std, *["familiarity"] * (args.abstain_below is not None)]
    table = pd.DataFrame(np.empty((len(queries.X), len(names))), columns=names)
    if len(queries.X):
        X, keywords = model.prepare(queries.X, queries.task)
        answers = model.estimator.predict(X, return_std=args.std, **keywords)
        table.iloc[:, : 1 + args.std] = np.atleast_2d(answers).T
        if args.abstain_below is not None:
            table["familiarity"] = model.estimator.score_samples(X, **keywords)
            table.iloc[(table["familiarity"] < args.abstain_below).to_numpy(), :-1] = np.nan
    return table.join(_explain(model, queries.X, queries.task, None)) if args.explain else table


def _predict(model: TableModel, queries: QueryChunk, args: argparse.Namespace) -> pd.DataFrame:
    """Return the predictions, and what else the flags ask for. With several labels, each gets its columns."""
    several, estimator = model.has_several_labels, model.estimator
    suffixes = [f"_{name}" for name in model.tasks] if several else [""]
    class_lists = estimator.classes_ if several else [estimator.classes_]
    labels = familiarity = np.empty((0, len(suffixes)))
    probas = [np.empty((0, len(classes))) for classes in class_lists]
    if len(queries.X):
        X, keywords = model.prepare(queries.X, queries.task)
        labels = np.asarray(estimator.predict(X, **keywords)).reshape(len(X), -1)
        if args.abstain_below is not None:
            familiarity = estimator.score_samples(X, **keywords).reshape(len(X), -1)
        if args.proba:
            probas = estimator.predict_proba(X, **keywords)
            probas = probas if several else [probas]
    answers, proba_columns, reasons = [], [], []
    for at, (suffix, classes) in enumerate(zip(suffixes, class_lists, strict=True)):
        answer = pd.Series(labels[:, at].tolist(), dtype=_nullable_type(classes), name=f"prediction{suffix}")
        if args.abstain_below is None:
            answers.append(answer)
        else:
            scores = pd.Series(familiarity[:, at], name=f"familiarity{suffix}")
            answers += [answer.mask(scores < args.abstain_below), scores]
        if args.proba:
            proba_columns.append(pd.DataFrame(probas[at], columns=[f"proba{suffix}_{c}" for c in classes]))
        if args.explain:
            task = np.repeat(estimator.tasks_[at : at + 1], len(queries.X)) if several else queries.task
            reasons.append(_explain(model, queries.X, task, classes).add_suffix(suffix))
    return pd.concat([*answers, *proba_columns, *reasons], axis=1)


def _nullable_type(names: np.ndarray) -> Any:
    """Return a pandas type for these classes or tasks that allows gaps, so that 7 never turns into 7.0."""
    return pd.array(names.tolist()).dtype


def _explain(model: TableModel, X: pd.DataFrame, task: Any, classes: np.ndarray | None) -> pd.DataFrame:
    """Return the columns of `--explain`: the estimator's three tables, reshaped to one line for each row."""
    estimator, types = model.estimator, {} if classes is None else {"runner_up": _nullable_type(classes)}
    row_types = {"row": "Int64", "task": _nullable_type(estimator.tasks_)}
    row_types |= {"target": float} if classes is None else {"label": types["runner_up"]}
    if model.has_several_labels or len(model.tasks) == 1:
        del row_types["task"]
    types["exact"] = "boolean"
    for fields in (row_types | {"share": float}, {"column": "string", "contribution": float}):
        types |= {f"{name}_{rank + 1}": fields[name] for rank in range(_N_REASONS) for name in fields}

    # A pipeline's encoded columns are added up, for which every column's contribution is needed.
    origins = [model.encoder.names[at] for at in model.encoder.sources] if model.preparation else list(X)
    origin_of = dict(zip(feature_columns(estimator), origins, strict=True))
    n_columns = _N_REASONS if len(origins) == X.shape[1] else len(origins)
    frames = []
    for batch in batches(len(X), 4 * n_columns):  # the table of columns has four numbers in each line
        inputs, keywords = model.prepare(X.iloc[batch], None if task is None else task[batch])
        answers, rows, columns = estimator.explain(inputs, **keywords, n_rows=_N_REASONS, n_columns=n_columns)
        columns["column"] = columns["column"].map(origin_of)
        columns = columns.groupby(["query", "column"], sort=False)["contribution"].sum().reset_index("column")
        size = abs if classes is None else None
        columns = columns.sort_values("contribution", ascending=False, kind="stable", key=size)
        rows["row"] += 1  # the command line counts from 1
        reasons = _split_by_rank(rows) + _split_by_rank(columns)
        frames.append(pd.concat([answers.astype(object), *reasons], axis=1))
    return pd.concat(frames or [pd.DataFrame()], ignore_index=True).reindex(columns=list(types)).astype(types)


def _split_by_rank(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Return a table of each query's first lines, one of its second lines, and so on, with numbered columns.

    The cells become objects, so that whole numbers survive beside the gaps of a query with fewer lines.
    """
    ranks = table.groupby("query").cumcount().to_numpy()
    return [table[ranks == rank].astype(object).add_suffix(f"_{rank + 1}") for rank in range(_N_REASONS)]
