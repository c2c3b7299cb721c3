"""`mtlmnn predict` and `mtlmnn transform`."""

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from .._base.familiar import require_probes
from .._dask.prediction import for_workers
from .._persistence.model_file import load
from .._pipeline import TableModel
from .answers import predictions
from .cluster import write_folder
from .files import check_output, check_output_folder, check_task_flags, input_files, read_options
from .report import progress
from .tables.parquet import Piece
from .tables.queries import Queries, QueryChoices, read_queries
from .tables.table import InputError, listing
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
