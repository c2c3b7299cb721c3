"""What `write_747c2c2.py` stored with that release, and what is asked of it."""

import argparse
import inspect
from unittest import mock

import numpy as np
import pandas as pd

import mtlmnn
from mtlmnn import (
    LMNN,
    IdealizedKernel,
    MultiTaskLMNN,
    MultiTaskLMNNClassifier,
    MultiTaskLMNNClassifierCV,
    MultiTaskSVC,
)
from mtlmnn._cli import main

# Unlike a Generator, RandomState promises the same numbers in every NumPy.
RANDOM = np.random.RandomState(0)
CODES = np.arange(36) % 3
X = (RANDOM.normal(size=(36, 3)) + 1.5 * CODES[:, None]).round(3) * [1, 1, 200]
WIDE = (RANDOM.normal(size=(36, 40)) + 0.5 * CODES[:, None]).round(3)
Y = np.array(["ash", "elm", "oak"])[CODES]
SITE = np.repeat(["north", "south"], 18)
DAYS = np.repeat(np.array(["2024-01-01", "2024-02-01"], "datetime64[ns]"), 18)
LABELS = pd.DataFrame({"north": Y, "size": [1, 2, None, 2] * 9})
NAMED = pd.DataFrame(X, columns=list("abc"))
TABLE = NAMED.assign(hue=["red", "blue"] * 18, site=SITE, y=Y)
GROUPS = {"coast": ["north", "east"], "all": ["north", "south", "east"]}
SEARCH = {"gamma0s": [20.0, 2.0], "gammas": [100.0, 1.0], "cv": 2}


def rows_for(name):
    """The X that the model of this name takes."""
    if "wide" in name:
        return WIDE
    if name == "task_column":
        return NAMED.assign(site=SITE)
    if name == "kernel_precomputed":
        return X @ X.T
    return TABLE if name == "command_line" else NAMED if name in ("named", "command_line_plain") else X


def with_note(model):
    model.note = "kept"
    return model


def fitted_models(client, lazy):
    """`lazy` turns an array into a Dask array."""
    classifier = MultiTaskLMNNClassifier
    return {
        "lmnn": LMNN(n_components=2).fit(X, Y),
        "lmnn_wide": LMNN().fit(WIDE[:12], Y[:12]),
        "kernel": IdealizedKernel().fit(X, Y),
        "kernel_rbf": IdealizedKernel("rbf", n_components=2).fit(X[:18], Y[:18]),
        "kernel_precomputed": IdealizedKernel("precomputed").fit(X @ X.T, Y),
        "svc": MultiTaskSVC().fit(X, Y, task=SITE),
        "svc_several_labels": MultiTaskSVC().fit(X, LABELS),
        "learner": MultiTaskLMNN().fit(X.astype(np.float32), Y, task=SITE),
        "classifier": with_note(classifier(decision="energy").fit(X, Y, task=SITE)),
        "named": classifier(reference="pooled").set_output(transform="pandas").fit(NAMED, Y, task=SITE),
        "task_column": classifier(task_column="site").fit(rows_for("task_column"), Y),
        "wide": classifier().fit(WIDE[12:24], Y[12:24], task=SITE[12:24]),
        "wide_reduced": classifier(n_components=3).fit(WIDE[12:24], Y[12:24], task=SITE[12:24]),
        "wide_added_task": classifier()
        .fit(WIDE[12:24], Y[12:24], task=SITE[12:24])
        .add_task(WIDE[:9], Y[:9], task="east"),
        "several_labels": classifier().fit(X, LABELS),
        "several_labels_added_task": classifier().fit(X, LABELS).add_task(X[:12], CODES[:12], task="east"),
        "groups": classifier(task_groups=GROUPS, decision="distance").fit(X, Y, task=SITE),
        "added_task": classifier(task_groups=GROUPS)
        .fit(X, Y, task=SITE)
        .add_task(X[:12] + 0.1, np.array(["elm", "fir"] * 6), task="east", gamma=5),
        "batches": classifier().partial_fit(X[:24], Y[:24], ["yew"], task=SITE[:24]),
        "early_stopping": classifier(early_stopping=True).fit(X, Y, task=SITE),
        "euclidean": classifier(gamma0=np.inf, gamma=np.inf).fit(X, Y, task=SITE),
        "dates": classifier(task_groups={"both": list(DAYS[[0, -1]])}).fit(X, Y, task=DAYS),
        "tuned": MultiTaskLMNNClassifierCV(**SEARCH).fit(X, Y, task=SITE),
        "cluster_learner": MultiTaskLMNN(client=client).fit(lazy(X), Y, task=SITE),
        "cluster_classifier": classifier(client=client).fit(lazy(X), Y, task=SITE),
    }


def answers(name, model):
    """All that a model says through its public methods and attributes, as flat arrays by name."""
    rows, found = rows_for(name), {}
    rows = rows.iloc[3::4] if isinstance(rows, pd.DataFrame) else rows[3::4] + 0.25
    estimator = model[-1] if hasattr(model, "steps") else model
    by_keyword = hasattr(estimator, "tasks_") and name != "task_column"
    for place in range(len(estimator.tasks_)) if by_keyword else [None]:
        task = {} if place is None else {"task": estimator.tasks_[place : place + 1].repeat(len(rows))}
        for method in ("transform", "predict", "predict_proba", "decision_function", "kneighbors"):
            if hasattr(model, method) and (model is estimator or method.startswith("predict")):
                found[f"{method} {place}"] = getattr(model, method)(rows, **task)
    for attribute in ATTRIBUTES:
        if hasattr(estimator, attribute):
            found[attribute] = getattr(estimator, attribute)
    return {key: thinned(flat(value)) for key, value in found.items()}


def thinned(values):
    """A long answer's length, with a sample of it at a prime step, to keep the stored answers small."""
    step = 1 if len(values) <= 40 else 7 if len(values) <= 400 else 101
    sample = [float(f"{value:.9g}") if isinstance(value, float) else value for value in values[::step]]
    return sample if step == 1 else [len(values), *sample]


ATTRIBUTES = (
    *("n_features_in_", "feature_names_in_", "tasks_", "classes_", "task_classes_", "target_neighbors_"),
    *("shared_metric_", "task_metrics_", "group_metrics_", "components_", "metric_", "margin_", "nu_"),
    *("objective_", "dual_gap_", "n_iter_", "best_iteration_", "n_anchors_", "sampled_", "history_"),
    *("best_params_", "best_score_", "best_index_", "shared_coef_", "task_intercept_", "note"),
)


def flat(value):
    if hasattr(value, "items") and not isinstance(value, pd.DataFrame):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [item for part in value for item in flat(part)]
    array = np.asarray(value).ravel()
    return (array.astype(str) if array.dtype.kind == "M" else array).tolist()


# Every setting that these fits leave at its default is recorded in their checkpoints too.
TIGHT = {"tol": 1e-4, "max_iter": 200}
INTERRUPTED = {
    "lmnn": (LMNN(**TIGHT), (X, Y), {}),
    "wide": (MultiTaskLMNN(**TIGHT), (WIDE[12:24], Y[12:24]), {"task": SITE[12:24]}),
    "reduced": (MultiTaskLMNN(n_components=2, task_groups=GROUPS, **TIGHT), (X, Y), {"task": SITE}),
    "several_labels": (MultiTaskLMNNClassifier(early_stopping=True, **TIGHT), (X, LABELS), {}),
    "tuned": (MultiTaskLMNNClassifierCV(**SEARCH, **TIGHT), (X, Y), {"task": SITE}),
}


def signature(function):
    return [
        [own.name, own.kind.name, None if own.default is own.empty else repr(own.default)]
        for own in inspect.signature(function).parameters.values()
    ]


def surface(parser):
    """Each public function's and method's parameters, and each command's flags."""
    found = {}
    for module in (mtlmnn, mtlmnn.plot, mtlmnn.datasets):
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value):
                found[f"{module.__name__}.{name}"] = signature(value)
            for member, own in inspect.getmembers(value) if inspect.isclass(value) else ():
                ours = inspect.isfunction(own) and (own.__module__ or "").startswith("mtlmnn")
                if ours and not member.startswith("_"):
                    found[f"{module.__name__}.{name}.{member}"] = signature(own)
    (commands,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    for command, own in commands.choices.items():
        found[f"mtlmnn {command}"] = []
        for action in own._actions:
            for flag in action.option_strings or [action.dest]:
                facts = [str(action.nargs), repr(action.default), action.required, list(action.choices or ())]
                found[f"mtlmnn {command} {flag}"] = facts
    return found


def command_parser():
    """The parser that the command builds."""
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        main([])
    return print_help.call_args.args[0]
