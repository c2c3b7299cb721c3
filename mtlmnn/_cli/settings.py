"""The estimator's settings as flags."""

import argparse
import json
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._preprocessing.scalers import TRANSFORMS
from .._rules import RULES as DECISIONS
from .tables.cells import clean
from .tables.table import InputError, listing

if TYPE_CHECKING:
    from .tables.training_table import TrainingTable

# The classifier's, for the help. Importing it would take seconds, so a test keeps the two alike.
DEFAULTS: dict[str, Any] = {
    "n_neighbors": 3,
    "push_weight": 1.0,
    "gamma0": 20.0,
    "gamma": 30.0,
    "scale": "auto",
    "diagonal": 0,
    "retarget": 1,
    "tol": 0.2,
    "max_iter": 100,
    "validation_fraction": 0.2,
    "decision": "vote",
    "reference": "own",
    "ridge": 0.1,
    "temperature": 1.0,
    "unseen_task": "error",
    "max_anchors": 40_000,
    "max_memory": 1 << 30,
    "n_jobs": -1,
}


def _or_word(number: Callable[[str], Any], **words: Any) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return words[text] if text in words else number(text)
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"needs a number or {' or '.join(words)}, not {text!r}"
            ) from None

    return parse


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.lower())):
        raise argparse.ArgumentTypeError(f"needs a size such as 500M or 2G, not {text!r}")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _task_weight(text: str) -> tuple[str, float]:
    task, _, weight = text.rpartition("=")
    try:
        return clean(task), float(weight)
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs a number or TASK=NUMBER, not {text!r}") from None


def _class_weight(text: str) -> str | tuple[str, float]:
    label, equals, weight = text.rpartition("=")
    with suppress(ValueError):
        if equals or text == "balanced":
            return (clean(label), float(weight)) if equals else text
    raise argparse.ArgumentTypeError(f"needs 'balanced' or CLASS=NUMBER, not {text!r}")


def _task_group(text: str) -> tuple[str, list[str]]:
    name, _, members = text.partition("=")
    if not name or not members:
        raise argparse.ArgumentTypeError(f"needs NAME=TASK,TASK,..., not {text!r}")
    return name, [clean(member) for member in members.split(",")]


def _numbers(text: str) -> float | list[float]:
    try:
        return list(map(float, text.split(","))) if "," in text else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs numbers with commas between, not {text!r}") from None


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"needs JSON ({error})") from None


_SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "n_neighbors": ("rows of its class that each row is drawn towards, and rows that vote", {"type": int}),
    "push_weight": ("weight of the margin violations", {"type": float}),
    "gamma0": ("holds the shared metric near the Euclidean; inf fixes it there", {"type": float}),
    "gamma": (
        "holds each task's own metric near zero; inf removes it; repeat as TASK=X for single tasks",
        {"type": _task_weight, "action": "append", "metavar": "X"},
    ),
    "task_groups": (
        "tasks that share a further metric; repeatable",
        {"type": _task_group, "action": "append", "metavar": "NAME=TASK,TASK"},
    ),
    "scale": (
        "the columns' units: 'standard' evens them all, 'asinh' also draws in long tails, "
        "'rank' goes by order, 'uniform' scales all alike, 'none' keeps them",
        {"choices": [name or "none" for name in TRANSFORMS]},
    ),
    "class_weight": (
        "'balanced' gives each task's classes equal weight; or repeat as CLASS=X",
        {"type": _class_weight, "action": "append", "metavar": "WEIGHT"},
    ),
    "diagonal": ("rounds of learning a weight for each column", {"type": int}),
    "retarget": ("times to choose the targets again under the learned metric", {"type": int}),
    "n_components": ("columns to reduce wide data to", {"type": int}),
    "tol": ("the relative optimality gap to prove", {"type": float}),
    "max_iter": ("the most rounds", {"type": int}),
    "early_stopping": ("keep the round with the least validation error", {"action": "store_true"}),
    "validation_fraction": ("share of the rows that validates", {"type": float}),
    "decision": ("the rule that answers", {"choices": [*DECISIONS, "blend"]}),
    "n_voters": ("neighbours that vote, if not --n-neighbors", {"type": int}),
    "reference": ("search the task's own rows, or those of all tasks", {"choices": ["own", "pooled"]}),
    "bandwidth": ("how far a soft vote or a kernel reaches", {"type": float}),
    "ridge": ("how smooth a kernel machine is", {"type": float}),
    "borrow": (
        "what other tasks' rows count for in a soft vote or a kernel machine, 0 to 1",
        {"type": float},
    ),
    "calibration": ("slopes from scores to log-probabilities", {"type": _numbers, "metavar": "A,B,C"}),
    "blend": ("the rules of --decision blend, as --tune prints them", {"type": _json, "metavar": "JSON"}),
    "temperature": (
        "divides the log-probabilities; a second is for unseen tasks",
        {"type": _numbers, "metavar": "X[,X]"},
    ),
    "unseen_task": ("refuse new tasks, or use the shared metric", {"choices": ["error", "shared"]}),
    "max_anchors": (
        "the most rows that pull on the metric, or 'none'",
        {"type": _or_word(int, none=None), "metavar": "N"},
    ),
    "max_memory": ("budget of the working set, such as 2G", {"type": _size, "metavar": "SIZE"}),
    "n_jobs": ("threads; -1 is every core", {"type": int}),
    "random_state": ("seed of all random choices", {"type": int, "default": 0}),
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(settings: dict[str, Any]) -> str:
    """Flags that give the classifier these settings, ready to paste into a shell."""
    words = []
    for name, value in settings.items():
        if isinstance(value, dict):
            texts = [f"{task}={weight}" for task, weight in value.items()]
        elif isinstance(value, list):
            texts = [json.dumps(value) if name == "blend" else ",".join(map(str, value))]
        else:
            texts = [] if value is None else [str(value)]
        words += [word for text in texts for word in (flag_of(name), text)]
    return shlex.join(words)


def flags_named_in(message: str) -> list[str]:
    """The flags for the parameters that one of the estimator's messages speaks of."""
    names = [*_SETTINGS, "sample_weight", "max_fetched_rows"]
    return [flag_of(name) for name in names if "_" in name and name in message]


def add_setting_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings of the estimator")
    for name, (purpose, options) in _SETTINGS.items():
        default = options.get("default", DEFAULTS.get(name))
        note = "" if default is None else f" (default: {default})"
        usual: dict[str, Any] = {"default": argparse.SUPPRESS, "help": purpose + note}
        if options.get("type") in (int, float):
            usual["metavar"] = "N" if options["type"] is int else "X"
        group.add_argument(flag_of(name), **usual | options)


def given_settings(args: argparse.Namespace, table: "TrainingTable") -> dict[str, Any]:
    """Return the estimator's parameters that the flags set, with tasks as the estimator will see them."""
    settings = {name: getattr(args, name) for name in _SETTINGS if name in args}
    if table.y.ndim == 2:
        tasks: dict[str, Any] = {name: name for name in table.columns.labels}
    else:
        tasks = {} if table.task is None else {str(task): task for task in np.unique(table.task).tolist()}

    def find(name: str) -> Any:
        if name not in tasks:
            raise InputError(f"there is no task {name!r}; the table has {listing(tasks) or 'none'}")
        return tasks[name]

    if settings.get("scale") == "none":
        settings["scale"] = None
    if "gamma" in settings:
        weights = dict(settings["gamma"])
        rest = weights.pop("", DEFAULTS["gamma"])
        own = {find(name): weight for name, weight in weights.items()}
        settings["gamma"] = dict.fromkeys(tasks.values(), rest) | own if own else rest
    if "class_weight" in settings:
        settings["class_weight"] = _class_weights(settings["class_weight"], table)
    if "task_groups" in settings:
        settings["task_groups"] = {
            name: list(map(find, members)) for name, members in settings["task_groups"]
        }
    return settings


def _class_weights(given: list[Any], table: "TrainingTable") -> str | dict[Any, float]:
    if "balanced" in given:
        if set(given) != {"balanced"}:
            raise InputError("--class-weight takes either 'balanced' or weights for classes, not both")
        return "balanced"
    # Several labels may spell a class alike, as a number in one and as text in another.
    classes = [label for label in pd.unique(table.y.ravel()).tolist() if label is not None]
    weights, names = dict(given), list(map(str, classes))
    if unknown := [name for name in weights if name not in names]:
        raise InputError(f"there is no class {unknown[0]!r}; the table has {listing(names)}")
    return {label: weights.get(name, 1.0) for label, name in zip(classes, names, strict=True)}
