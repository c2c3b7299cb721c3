"""The commands and their flags. Nothing here may import scikit-learn, or `--help` would be slow."""

import argparse
import io
import json
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from .._model.blend.recipe import DECISIONS
from .._preprocessing.scalers import TRANSFORMS
from .evaluation import METHODS
from .tables.base import UTF8, InputError, listing
from .tables.cells import clean

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_FORMATS = ("csv", "excel", "parquet", "arff", "libsvm", "npz", "mat")
_NEGATIVE_POSITIONS = re.compile(r"-[\d.]+[-,eE].+")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mtlmnn: error: {message}; see '{self.prog} --help'\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mtlmnn", description="Learn nearest-neighbour metrics for related tasks.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, purpose, module, add_flags in (
        ("evaluate", "see whether learning helps on your table", "evaluation.commands", _add_evaluate_flags),
        ("fit", "train a model and save it", "fit", _add_fit_flags),
        ("predict", "predict the labels of new rows", "predict", _add_predict_flags),
        ("transform", "map rows to where the learned distance is Euclidean", "predict", _add_query_flags),
        ("inspect", "describe a saved model", "inspect", _add_inspect_flags),
        (
            "demo",
            "compare our classifiers with ordinary ones, on spoken letters",
            "demo",
            lambda parser: None,
        ),
    ):
        add_flags(command := commands.add_parser(name, help=purpose))
        command.set_defaults(module=module)
    return parser


def with_positions_attached(words: Sequence[str]) -> list[str]:
    """argparse takes `-1` for a value, but `-1,-2` for a flag unless it follows an equals sign."""
    attached: list[str] = []
    for word in words:
        if attached and re.fullmatch(r"--[\w-]+", attached[-1]) and _NEGATIVE_POSITIONS.fullmatch(word):
            word = f"{attached.pop()}={word}"
        attached.append(word)
    return attached


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"needs a whole number from {least} up, not {text!r}")
        return int(text)

    return parse


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"needs a number from 0 to 1, not {text!r}")


def _separator(text: str) -> str:
    sep = _SEPARATOR_NAMES.get(text, text)
    if len(sep) != 1 or sep in '"\r\n':
        raise argparse.ArgumentTypeError(f"needs one character, 'tab' or 'space', not {text!r}")
    return sep


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known text encoding") from None
    return name


def _methods(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in METHODS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(METHODS)}")
    return text.split(",")


def _add_evaluate_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--splits", type=_at_least(1), default=5, metavar="N", help="random splits (default: 5)")
    add("--test-fraction", type=float, default=0.3, metavar="X", help="share to test on (default: 0.3)")
    add_one = parser.add_mutually_exclusive_group().add_argument
    add_one("--hold-out-tasks", action="store_true", help="test on whole tasks that no method has seen")
    add_one("--group", metavar="COLUMN", help="keep rows with one value in this column on one side")
    add_one("--in-order", action="store_true", help="test once, on the last rows of each task")
    add("--methods", type=_methods, metavar="A,B", help=f"run only some of {', '.join(METHODS)}")
    add("--json", action="store_true", help="print the results as JSON")
    _add_plot_flag(parser, "the errors")
    _add_training_flags(parser)


def _add_fit_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="MODEL",
        help="the .npz file to write; it holds the training rows",
    )
    add("--scheduler", metavar="ADDRESS", help="train on the Dask cluster at this address")
    add(
        "--max-fetched-rows",
        type=_at_least(1),
        metavar="N",
        help="with --scheduler, fit on a sample of so many rows of Parquet; "
        "default: 5 million, or 125 million cells",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="keep progress here, and go on from it if it exists")
    _add_training_flags(parser)


def _add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tune",
        action="store_true",
        help="choose the units, the metric and the rule on validation rows; slower, and more accurate",
    )
    lists = {
        "--label": "the column to predict",
        "--ignore": "a column to leave out, such as an id",
        "--categorical": "a column to one-hot encode, as columns of words are anyway",
    }
    add = _add_column_flags(parser, lists).add_argument
    add("--sample-weight", metavar="COLUMN", help="the column that says how many rows each counts for")
    add("--standardize", action="store_true", help="give number columns mean 0 and variance 1")
    _add_input_flags(parser)
    add_setting_flags(parser)


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--proba", action="store_true", help="add each class's probability")
    add("--explain", action="store_true", help="add the training rows and the columns behind each answer")
    add(
        "--abstain-below",
        type=_share,
        metavar="P",
        help="add each row's familiarity, from 0 to 1, and leave the prediction empty where it is under P; "
        "0.05 turns away about one in twenty rows of the known classes",
    )
    _add_query_flags(parser)


def _add_query_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from 'mtlmnn fit'")
    add("-o", "--output", type=Path, metavar="OUT", help="a .csv or .parquet file; default: standard output")
    add("--n-jobs", type=int, metavar="N", help="threads to use; default: as in training")
    add("--scheduler", metavar="ADDRESS", help="have a Dask cluster read Parquet, and write OUT as a folder")
    add = _add_column_flags(parser, {"--keep": "a column to copy to the output"}).add_argument
    add("--task-name", metavar="TASK", help="one task for all rows")
    add("--unseen-task", choices=["error", "shared"], help="refuse new tasks, or use the shared metric")
    _add_input_flags(parser)


def _add_inspect_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from 'mtlmnn fit'")
    _add_plot_flag(parser, "the fit, the columns' weights and the tasks")


def _add_plot_flag(parser: argparse.ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--plot", type=Path, metavar="PICTURE", help=f"draw {subject} to a PNG, SVG or PDF file"
    )


def _add_column_flags(parser: argparse.ArgumentParser, lists: dict[str, str]) -> argparse._ArgumentGroup:
    """Add the flags that `lists` describes, each of which takes columns, and those for tasks and gaps."""
    group = parser.add_argument_group("columns (by name, or by position from 1; -1 is the last, 3-7 a range)")
    for flag, purpose in lists.items():
        group.add_argument(flag, action="append", default=[], metavar="COLUMN", help=f"{purpose}; repeatable")
    group.add_argument("--task", metavar="COLUMN", help="the column that says which task a row belongs to")
    group.add_argument("--task-per-file", action="store_true", help="name each row's task after its file")
    group.add_argument(
        "--missing", choices=["error", "drop", "median"], help="what to do about cells that are not numbers"
    )
    return group


def _add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="data files or Parquet folders, read as one table"
    )
    add = parser.add_argument_group("file layout (worked out from the file if not given)").add_argument
    add("--format", choices=_FORMATS, help="the kind of file; csv is any delimited text")
    add("--sheet", metavar="SHEET", help="a workbook's sheet, by name or by position from 1")
    add("--sep", type=_separator, metavar="CHAR", help="the separator: a character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--skip-rows", type=_at_least(0), metavar="N", help="the number of lines above the table")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add(
        "--na-values",
        action="extend",
        type=lambda text: [code.strip() for code in text.split(",")],
        default=[],
        metavar="A,B",
        help="further codes for a missing value in any column, such as -9; a model remembers them",
    )
    add(
        "--as-typed",
        action="store_true",
        help="take every label, task and category as a value of its own, also NA, Total, or 1.0 beside 1",
    )
    add("--encoding", type=_encoding, default=UTF8, metavar="NAME", help="default: UTF-8")


if TYPE_CHECKING:
    from .tables.training import TrainingTable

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
