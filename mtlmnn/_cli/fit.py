"""`mtlmnn fit`, and the way from the flags to an estimator, which `evaluate` shares."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Collection
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import pandas as pd

from .._base.base import calibrate_familiarity
from .._classifier import MultiTaskLMNNClassifier
from .._cv import MultiTaskLMNNClassifierCV
from .._dask.placement import Sample
from .._fit.checkpoint import Held
from .._persistence.model_file import is_model_file, metric_only, write_model
from .._pipeline import TableModel
from .._regressor import MultiTaskKernelRegressor
from .._splits.splitter import NoValidationRows
from .._utils.files import remove
from .._utils.text import quote_names
from .cluster import connect, sample_table
from .output import check_output, show_after_saving
from .parser import to_flag
from .tables.base import InputError, ReadOptions, Source, warn
from .tables.read import find_sources
from .tables.training import TrainingTable, read_training_table


def run(args: argparse.Namespace) -> None:
    """Read the files, fit a model, and save it with all that `predict` needs to read further files."""
    check_output(args.output, args.files, "a model", is_model_file)
    check_output(args.checkpoint, args.files)
    if args.checkpoint and os.path.realpath(args.checkpoint) == os.path.realpath(args.output):
        raise InputError("--checkpoint and --output must be different files")
    if args.max_fetched_rows and not args.scheduler:
        raise InputError("--max-fetched-rows needs --scheduler")
    options = ReadOptions.from_flags(args)
    if args.target:
        return _fit_regressor(args, options)
    with connect(args.scheduler) if args.scheduler else nullcontext((None, None)) as (client, compute):
        sources = find_sources(args.files)
        sample = compute and sample_table(args, sources, compute)
        table = sample or read_training_table(sources, options)
        settings, X = read_settings(args, table), table.X
        # The checkpoint must outlive the fit, until the model has been saved.
        checkpoint = args.checkpoint and Held(args.checkpoint)
        rows = X if table.origins is None else Sample(X, table.origins, table.sampling_weights)

        def fitted(tune: bool) -> Any:
            classifier = make_classifier(settings, tune).set_params(client=client, checkpoint=checkpoint)
            # Nothing else holds the rows, so they need no copy.
            classifier.set_params(copy_X=False, verbose=sys.stderr.isatty())
            classifier.fit(rows, table.named_y, **table.fit_keywords)
            return classifier.set_params(verbose=False, copy_X=True)

        fixes_rule = "decision" in settings or make_tuned_classifier(settings)[1]
        try:
            classifier = fitted(not fixes_rule if args.tune is None else args.tune)
        except NoValidationRows:
            if args.tune or fixes_rule:
                raise
            warn("no class has enough different rows to validate on, so the model is not tuned")
            classifier = fitted(False)
    proof = f", proven gap {classifier.dual_gap_:.1e} after {classifier.n_iter_} round(s)"
    _save(args, table, classifier, sources, proof)


def _fit_regressor(args: argparse.Namespace, options: ReadOptions) -> None:
    regressor, sources = make_regressor(args), find_sources(args.files)
    table = read_training_table(sources, options)
    regressor.set_params(categorical_features=table.categorical, verbose=sys.stderr.isatty())
    rows = table.X if table.origins is None else Sample(table.X, table.origins)
    regressor.fit(rows, table.y, **table.fit_keywords).set_params(verbose=False)
    _save(args, table, regressor, sources, "")


def prepare_to_abstain(estimator: Any, args: argparse.Namespace) -> None:
    """Work out what `predict --abstain-below` needs, if the flags, the memory and the rows allow."""
    if not args.no_familiarity:
        with suppress(MemoryError, NoValidationRows):
            calibrate_familiarity(estimator)


def _save(
    args: argparse.Namespace, table: TrainingTable, estimator: Any, sources: list[Source], detail: str
) -> None:
    saved, path = metric_only(estimator) if args.metric_only else estimator, args.output
    prepare_to_abstain(saved, args)
    write_model(TableModel(saved, None, table.columns), path, [source.path for source in sources])
    if args.checkpoint:
        remove(args.checkpoint)
    content = "only the map" if args.metric_only else "these training rows and their labels"
    size = f"{len(table.X):,} rows, {table.X.shape[1]:,} columns, {len(estimator.tasks_):,} task(s)"
    lines = [f"Saved {path}: {size}{detail}. The file holds {content}."]
    if hasattr(estimator, "best_params_"):
        lines.append(f"Chose {_format_as_flags(estimator.best_params_)}")
    show_after_saving(path, lines)


def make_regressor(args: argparse.Namespace) -> MultiTaskKernelRegressor:
    """Return an unfitted regressor with the flags' settings, and refuse those that only classifiers have."""
    given = [name for name in args.settings if name in args and name != "random_state"]
    given += [name for name in ("tune", "standardize", "scheduler", "checkpoint") if vars(args).get(name)]
    if refused := [name for name in given if name not in MultiTaskKernelRegressor().get_params()]:
        raise InputError(f"{to_flag(refused[0])} is for classes, and does not go with --target")
    return MultiTaskKernelRegressor(**{name: getattr(args, name) for name in given})


def read_settings(args: argparse.Namespace, table: TrainingTable) -> dict[str, Any]:
    """Return the estimator's parameters that the flags set, with tasks and classes as `table` holds them."""
    settings = {name: getattr(args, name) for name in args.settings if name in args}
    if table.y.ndim == 2:
        tasks = table.columns.labels
    else:
        tasks = [] if table.task is None else np.unique(table.task).tolist()
    if table.categorical:
        settings["categorical_features"] = table.categorical
    if args.standardize and settings.get("scale") not in ("asinh", "rank"):  # those standardise too
        settings["scale"] = "standard"
    if settings.get("scale") == "none":
        settings["scale"] = None
    if "gamma" in settings:
        by_task = dict(settings["gamma"])
        for_the_rest = by_task.pop("", MultiTaskLMNNClassifier().gamma)
        settings["gamma"] = _weigh("task", tasks, by_task, for_the_rest) if by_task else for_the_rest
    if "balanced" in settings.get("class_weight", ()):
        if set(settings["class_weight"]) != {"balanced"}:
            raise InputError("--class-weight takes either 'balanced' or weights for classes, not both")
        settings["class_weight"] = "balanced"
    elif "class_weight" in settings:
        classes = [label for label in pd.unique(table.y.ravel()).tolist() if label is not None]
        settings["class_weight"] = _weigh("class", classes, dict(settings["class_weight"]), 1.0)
    if groups := settings.get("task_groups"):
        settings["task_groups"] = {group: _look_up("task", tasks, members) for group, members in groups}
    return settings


def _look_up(kind: str, values: list[Any], names: Collection[str]) -> list[Any]:
    """Return the tasks or classes, which may be numbers, that the user typed as these `names`."""
    by_name = {str(value): value for value in values}
    if unknown := [name for name in names if name not in by_name]:
        raise InputError(f"there is no {kind} {unknown[0]!r}; the table has {quote_names(by_name) or 'none'}")
    return [by_name[name] for name in names]


def _weigh(kind: str, values: list[Any], weights: dict[str, float], default: float) -> dict[Any, float]:
    """Return a weight for each task or class, given the `weights` that the user typed for some of them."""
    _look_up(kind, values, weights)
    # Several labels may spell a class alike, as a number in one and as text in another. Both get its weight.
    return {value: weights.get(str(value), default) for value in values}


def make_classifier(settings: dict[str, Any], tune: bool) -> Any:
    """Return an unfitted classifier with these settings: the plain one, or the tuning one."""
    if not tune:
        return MultiTaskLMNNClassifier(**settings)
    classifier, refused = make_tuned_classifier(settings)
    if refused:
        raise InputError(f"--tune makes its own choice of {to_flag(refused[0])}; leave out one of the two")
    return classifier


def make_tuned_classifier(settings: dict[str, Any]) -> tuple[MultiTaskLMNNClassifierCV, list[str]]:
    """Return the tuning classifier with these settings held fixed, and the names of those it cannot hold."""
    classifier, refused = MultiTaskLMNNClassifierCV(), []
    for name, value in settings.items():
        if name in ("gamma0", "gamma"):  # it takes lists of values to try
            classifier.set_params(**{f"{name}s": [value]})
        elif name in classifier.get_params() and value != "blend":
            classifier.set_params(**{name: value})
        else:
            refused.append(name)
    return classifier, refused


def _format_as_flags(settings: dict[str, Any]) -> str:
    """Return the flags that give the plain classifier these settings, ready to paste into a shell."""
    words = []
    for name, value in settings.items():
        if isinstance(value, dict):
            texts = [f"{task}={weight}" for task, weight in value.items()]
        elif isinstance(value, list):
            texts = [json.dumps(value) if name == "blend" else ",".join(map(str, value))]
        else:
            texts = [] if value is None else [str(value)]
        words += [word for text in texts for word in (to_flag(name), text)]
    return shlex.join(words)
