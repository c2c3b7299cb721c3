"""`mtlmnn predict` and `mtlmnn transform`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._io.model_file import load
from .._io.table_model import TableModel
from .._io.tables.queries import Queries, QueryChoices, read_queries
from .._io.tables.table import InputError, listing
from .._io.tables.write import write_table
from .flags import add_column_flags, add_input_flags, check_output, check_task_flags, read_options
from .report import progress


def add_commands(commands: Any) -> None:
    predict = commands.add_parser("predict", help="predict the labels of new rows")
    predict.add_argument("--proba", action="store_true", help="add each class's probability")
    predict.set_defaults(run=partial(_run, method="predict", results=_predictions))
    transform = commands.add_parser("transform", help="map rows to where the learned distance is Euclidean")
    transform.set_defaults(run=partial(_run, method="transform", results=_coordinates))
    for parser in (predict, transform):
        parser.add_argument("model", type=Path, metavar="MODEL", help="a file from 'mtlmnn fit'")
        parser.add_argument(
            "-o",
            "--output",
            type=Path,
            metavar="OUT",
            help="a .csv or .parquet file; default: standard output",
        )
        parser.add_argument("--n-jobs", type=int, metavar="N", help="threads to use; default: as in training")
        add = add_column_flags(parser, {"--keep": "a column to copy to the output"}).add_argument
        add("--task-name", metavar="TASK", help="one task for all rows")
        add("--unseen-task", choices=["error", "shared"], help="refuse new tasks, or use the shared metric")
        add_input_flags(parser)


Results = Callable[[TableModel, Queries, argparse.Namespace], pd.DataFrame]


def _run(args: argparse.Namespace, method: str, results: Results) -> None:
    check_task_flags(args)
    check_output(args.output, [args.model, *args.files])
    model = TableModel.unpack(load(args.model))
    for needed in [method, *["predict_proba"] * getattr(args, "proba", False)]:
        if not hasattr(model.estimator, needed):
            raise InputError(f"{args.model} holds a {type(model.estimator).__name__}, which has no {needed}")
    settings = {"n_jobs": args.n_jobs, "unseen_task": args.unseen_task}
    model.estimator.set_params(
        **{name: value for name, value in settings.items() if value and name in model.estimator.get_params()}
    )
    choices = QueryChoices(args.task, args.task_name, args.task_per_file, args.keep, args.missing)
    need_task = bool(model.tasks) and not (model.has_several_labels and method == "predict")

    def frames() -> Iterator[pd.DataFrame]:
        with progress("rows") as bar:
            for queries in read_queries(args.files, read_options(args), choices, model, need_task):
                found = results(model, queries, args)
                if len(clash := queries.kept.columns.intersection(found.columns)):
                    raise InputError(f"--keep {listing(clash)}: the results have a column of that name")
                # A row with gaps keeps its place, so that line n of the output answers row n of the input.
                found = found.set_axis(np.flatnonzero(queries.usable)).reindex(queries.kept.index)
                yield pd.concat([queries.kept, found], axis=1)
                bar.update(len(found))

    write_table(frames(), args.output)


def _predictions(model: TableModel, queries: Queries, args: argparse.Namespace) -> pd.DataFrame:
    several = model.has_several_labels
    suffixes = [f"_{name}" for name in model.tasks] if several else [""]
    classes = model.estimator.classes_ if several else [model.estimator.classes_]
    labels = np.empty((0, len(classes)))
    chances = [np.empty((0, len(known))) for known in classes]
    if len(queries.X):
        labels = np.asarray(model.call("predict", queries.X, queries.task)).reshape(len(queries.X), -1)
        if args.proba:
            chances = model.call("predict_proba", queries.X, queries.task)
            chances = chances if several else [chances]
    columns = []
    for at, suffix in enumerate(suffixes):
        # A type that allows gaps keeps class 7 from turning into 7.0 beside an empty result.
        dtype = pd.array(classes[at].tolist()).dtype
        columns.append(pd.Series(labels[:, at].tolist(), dtype=dtype, name=f"prediction{suffix}"))
    if args.proba:
        for suffix, known, block in zip(suffixes, classes, chances, strict=True):
            columns.append(pd.DataFrame(block, columns=[f"proba{suffix}_{label}" for label in known]))
    return pd.concat(columns, axis=1)


def _coordinates(model: TableModel, queries: Queries, args: argparse.Namespace) -> pd.DataFrame:
    width = len(model.estimator.get_feature_names_out())
    mapped = model.call("transform", queries.X, queries.task) if len(queries.X) else np.empty((0, width))
    return pd.DataFrame(np.asarray(mapped), columns=[f"z{at + 1}" for at in range(width)])
