"""`mtlmnn fit`."""

import argparse
import os
import sys
from contextlib import nullcontext, redirect_stdout
from typing import Any

import pandas as pd

from .._classifier import MultiTaskLMNNClassifier
from .._cv import MultiTaskLMNNClassifierCV
from .._dask.reading import Sample
from .._fit.checkpoint import Held
from .._persistence.model_file import is_model_file, write_model
from .._pipeline import ColumnPreparation, TableModel
from .._utils.files import is_stream, remove
from .cluster import connected, fetched_table
from .output import check_output, input_files, on_terminal, show, training_table
from .parser import as_flags, flag_of, given_settings
from .tables.base import InputError
from .tables.training import TrainingTable


def make_classifier(args: argparse.Namespace, table: TrainingTable) -> Any:
    settings = given_settings(args, table)
    if not args.tune:
        return MultiTaskLMNNClassifier(**settings)
    classifier, refused = tuned_classifier(settings)
    if refused:
        raise InputError(f"--tune makes its own choice of {flag_of(refused[0])}; leave out one of the two")
    return classifier


def tuned_classifier(settings: dict[str, Any]) -> tuple[MultiTaskLMNNClassifierCV, list[str]]:
    """Return the CV class with these settings held fixed, and the names of those that it has no place for."""
    classifier, refused = MultiTaskLMNNClassifierCV(), []
    for name, value in settings.items():
        if name in ("gamma0", "gamma"):
            classifier.set_params(**{f"{name}s": [value]})
        elif name in classifier.get_params() and value != "blend":
            classifier.set_params(**{name: value})
        else:
            refused.append(name)
    return classifier, refused


def fit_preparation(
    args: argparse.Namespace, table: TrainingTable, X: pd.DataFrame
) -> ColumnPreparation | None:
    if not (table.categorical or args.standardize or args.missing == "median"):
        return None
    return ColumnPreparation(table.categorical, args.missing == "median", args.standardize).fit(X)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.files, "a model", is_model_file)
    check_output(args.checkpoint, args.files)
    if args.checkpoint and os.path.realpath(args.checkpoint) == os.path.realpath(args.output):
        raise InputError("--checkpoint and --output must be different files")
    if args.max_fetched_rows and not args.scheduler:
        raise InputError("--max-fetched-rows needs --scheduler")
    with connected(args.scheduler) if args.scheduler else nullcontext((None, None)) as (client, compute):
        table = fetched_table(args, compute) if compute else training_table(args)
        classifier = make_classifier(args, table).set_params(verbose=on_terminal())
        preparation = fit_preparation(args, table, table.X)
        X = preparation.transform(table.X) if preparation else table.X
        checkpoint = args.checkpoint and Held(args.checkpoint)
        # Nothing else holds the rows, so they need no copy.
        classifier.set_params(client=client, checkpoint=checkpoint, copy_X=False)
        given = X if table.origins is None else Sample(X, table.origins)
        classifier.fit(given, table.labels(), task=table.task, sample_weight=table.weights)
        classifier.set_params(verbose=False, copy_X=True)
    write_model(TableModel(classifier, preparation, table.columns), args.output, input_files(args.files))
    if args.checkpoint:
        remove(args.checkpoint)
    # The model itself may have gone to standard output.
    with redirect_stdout(sys.stderr if is_stream(args.output) else sys.stdout):
        show(
            f"Saved {args.output}: {len(X):,} rows, {X.shape[1]:,} columns, "
            f"{len(classifier.tasks_):,} task(s), proven gap {classifier.dual_gap_:.1e} "
            f"after {classifier.n_iter_} round(s). The file holds these training rows and their labels."
        )
        if args.tune:
            show(f"Chose {as_flags(classifier.best_params_)}")
