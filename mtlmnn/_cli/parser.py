"""The commands and their flags. Nothing here may import scikit-learn, or `--help` would be slow.

The flags that set a parameter of the estimator are called settings. Only their form is checked here, and the
estimator checks their limits.
"""

import argparse
import io
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from .._preprocessing.scalers import TRANSFORMS
from .._rules import RULES
from .._utils.text import clean
from .evaluation import AMOUNT_METHODS, METHODS
from .tables.base import UTF8

# Turns a flag's text into its value, as the `type` of an argparse argument does.
Parse = Callable[[str], Any]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


# The sections of `--help`, in their order. The flags that most runs need come before them.
_SECTIONS = _COLUMNS, _MODEL, _LAYOUT, _LARGE, _RULE, _SOLVER = (
    "more on the columns",
    "the model",
    "file layout (worked out from the file if not given)",
    "large data",
    "advanced: the prediction rule (tuning sets these; the defaults are for --no-tune)",
    "advanced: the LMNN solver (the defaults are for --no-tune)",
)
_GROUP_HELP = "the column that links repeated measures, such as a patient id; they are held out together"


class _Parser(argparse.ArgumentParser):
    """Reports a malformed flag in one line, as `main` reports every other mistake.

    `add_to[section]` is the `add_argument` of that section of the help. Empty sections are not shown.
    """

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self.add_to = {title: self.add_argument_group(title).add_argument for title in _SECTIONS}

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mtlmnn: error: {message}; see '{self.prog} --help'\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. Its result has the `command`, and the name of the `function` that runs it."""
    parser = _Parser(prog="mtlmnn", description="Learn nearest-neighbour metrics for related tasks.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")

    def add(name: str, function: str, purpose: str, usage: str = "") -> _Parser:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        command = commands.add_parser(name, help=purpose, description=description, usage=f"%(prog)s {usage}")
        command.set_defaults(function=function)
        return command

    table = "FILE ... (--label | --target) COLUMN [--task COLUMN]"
    queries = "MODEL FILE ... [-o OUT] [options]"
    purpose = "compare mtlmnn with ordinary models on held-out rows of a table"
    _add_evaluate_flags(add("evaluate", "evaluation.commands:run", purpose, f"{table} [options]"))
    _add_fit_flags(add("fit", "fit:run", "train a model and save it", f"{table} -o MODEL [options]"))
    _add_predict_flags(add("predict", "predict:run", "predict the classes or amounts of new rows", queries))
    purpose = "map rows to where the learned distance is Euclidean"
    _add_query_flags(add("transform", "predict:run", purpose, queries))
    purpose = "add rows or tasks to a saved model, or erase some"
    _add_update_flags(add("update", "update:run", purpose, "MODEL [FILE ...] [options]"))
    inspect = add("inspect", "inspect:run", "describe a saved model", "MODEL [--plot PICTURE]")
    inspect.add_argument("model", type=Path, metavar="MODEL", help="a file from 'mtlmnn fit'")
    _add_plot_flag(inspect, "the fit, the columns' weights and the tasks")
    add("demo", "evaluation.commands:demo", "compare our classifiers with ordinary ones, on spoken letters")
    return parser


def attach_negative_values(words: Sequence[str]) -> list[str]:
    """Return the words of a command line, with `--label -1,-2` joined into `--label=-1,-2`.

    argparse takes a plain negative number for a value, but any other word that starts with "-" for a flag.
    """
    attached: list[str] = []
    for word in words:
        if attached and re.fullmatch(r"--[\w-]+", attached[-1]) and re.fullmatch(r"-[\d.]+[-,eE].+", word):
            word = f"{attached.pop()}={word}"
        attached.append(word)
    return attached


def to_flag(parameter: str) -> str:
    """Return the flag for one of the estimator's parameters."""
    return "--" + parameter.replace("_", "-")


def find_flags_in(message: str) -> list[str]:
    """Return the flags of the parameters that a message names. Plain words such as "scale" do not count."""
    parameters = [*_add_settings(_Parser()), "sample_weight", "max_fetched_rows"]
    return [to_flag(name) for name in parameters if "_" in name and name in message]


def _expect(form: str, parse: Parse, is_valid: Callable[[Any], Any] = lambda value: True) -> Parse:
    """Return `parse`, changed to say which `form` it needs if it raises or its value is not valid."""

    def parse_or_refuse(text: str) -> Any:
        with suppress(ValueError, LookupError):
            if is_valid(value := parse(text)):
                return value
        raise argparse.ArgumentTypeError(f"needs {form}, not {text!r}")

    return parse_or_refuse


def _parse_separator(text: str) -> str:
    if len(sep := _SEPARATOR_NAMES.get(text, text)) != 1 or sep in '"\r\n':
        raise ValueError
    return sep


def _parse_size(text: str) -> int:
    """Return the number of bytes in a size such as "500M" or "2 GiB"."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.lower())):
        raise ValueError
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _parse_weight(text: str) -> tuple[str, float]:
    """Return the name and the number in "NAME=NUMBER". A bare number has an empty name."""
    name, _, weight = text.rpartition("=")
    return clean(name), float(weight)


def _parse_class_weight(text: str) -> str | tuple[str, float]:
    """Return "balanced", or the class and its weight in "CLASS=NUMBER"."""
    if "=" not in text and text != "balanced":
        raise ValueError
    return _parse_weight(text) if "=" in text else text


def _parse_task_group(text: str) -> tuple[str, list[str]]:
    """Return the name and the members in "NAME=TASK,TASK"."""
    name, _, members = text.partition("=")
    if not name or not members:
        raise ValueError
    return name, _split_list(members)


def _parse_numbers(text: str) -> float | list[float]:
    """Return one number, or a list if the text has commas."""
    return list(map(float, text.split(","))) if "," in text else float(text)


def _parse_ranges(text: str) -> list[range]:
    """Return the numbers in a list such as "3,7-9"."""
    ends = [list(map(int, part.split("-", 1))) for part in text.split(",")]
    if not all(0 < pair[0] <= pair[-1] for pair in ends):
        raise ValueError
    return [range(pair[0], pair[-1] + 1) for pair in ends]


def _split_list(text: str) -> list[str]:
    return list(map(clean, text.split(",")))


# The types of the flags' values.
_count = _expect("a whole number from 1 up", int, lambda number: number >= 1)
_count_from_zero = _expect("a whole number from 0 up", int, lambda number: number >= 0)
_count_or_none = _expect("a number or none", lambda text: None if text == "none" else int(text))
_share = _expect("a number from 0 to 1", float, lambda number: 0 <= number <= 1)
_numbers = _expect("numbers with commas between", _parse_numbers)
_row_ranges = _expect("row numbers from 1 up, such as 3,7-9", _parse_ranges)
_json = _expect("JSON", json.loads)
_size = _expect("a size such as 500M or 2G", _parse_size)
_task_weight = _expect("a number or TASK=NUMBER", _parse_weight)
_class_weight = _expect("'balanced' or CLASS=NUMBER", _parse_class_weight)
_task_group = _expect("NAME=TASK,TASK,...", _parse_task_group)
_separator = _expect("one character, 'tab' or 'space'", _parse_separator)
_encoding = _expect("a known text encoding", str, lambda name: io.TextIOWrapper(io.BytesIO(), name))
_METHOD_NAMES = f"some of {', '.join(METHODS)}, or for --target of {', '.join(AMOUNT_METHODS)}"
_methods = _expect(_METHOD_NAMES, _split_list, lambda names: set(names) <= {*METHODS, *AMOUNT_METHODS})


def _add_evaluate_flags(parser: _Parser) -> None:
    _add_training_flags(parser)
    add_one = parser.add_mutually_exclusive_group().add_argument
    add_one(
        "--leave-one-task-out", action="store_true", help="test on each task in turn, trained on the rest"
    )
    add_one("--hold-out-tasks", action="store_true", help="test on a share of the tasks, trained on the rest")
    add_one("--group", metavar="COLUMN", help=_GROUP_HELP)
    add_one("--in-order", action="store_true", help="test once, on the last rows of each task")
    add = parser.add_argument
    add("--splits", type=_count, default=5, metavar="N", help="random splits (default: 5)")
    add("--test-fraction", type=float, default=0.3, metavar="X", help="share to test on (default: 0.3)")
    add("--methods", type=_methods, metavar="A,B", help=f"run only {_METHOD_NAMES}")
    add("--json", action="store_true", help="print the results as JSON")
    _add_plot_flag(parser, "the errors")
    parser.add_to[_MODEL]("--tune", action="store_true", help="have the tuned model stand for mt-LMNN too")


def _add_fit_flags(parser: _Parser) -> None:
    add = parser.add_to[_MODEL]
    purpose = "choose the settings by cross-validation; default: unless flags fix the prediction rule"
    add("--tune", action=argparse.BooleanOptionalAction, help=purpose)
    _add_training_flags(parser)
    parser.add_argument("--group", metavar="COLUMN", help=_GROUP_HELP)
    purpose = "the .npz file to write; it holds the training rows"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help=purpose)
    add("--metric-only", action="store_true", help="save only the map, with no rows, for 'mtlmnn transform'")
    _add_familiarity_flag(parser)
    add = parser.add_to[_LARGE]
    add("--scheduler", metavar="ADDRESS", help="train on the Dask cluster at this address")
    purpose = "with --scheduler, sample so many rows of Parquet; default: 5 million, or 125 million cells"
    add("--max-fetched-rows", type=_count, metavar="N", help=purpose)
    add("--checkpoint", type=Path, metavar="FILE", help="keep progress here, and go on from it if it exists")


def _add_update_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from 'mtlmnn fit'")
    add("-o", "--output", type=Path, metavar="OUT", help="the file to write; default: replace MODEL")
    purpose = "rows to erase before any are added, numbered as by 'predict --explain'"
    add("--remove-rows", action="extend", type=_row_ranges, default=[], metavar="3,7-9", help=purpose)
    add("--remove-task", action="append", default=[], metavar="TASK", help="a task to erase; repeatable")
    add("--task-name", metavar="TASK", help="one task for all rows")
    _add_columns_flag(add, "--label", "the column of classes or amounts, if not as in training")
    _add_input_flags(parser, "*")
    _add_weight_flag(parser)
    _add_familiarity_flag(parser)


def _add_familiarity_flag(parser: _Parser) -> None:
    purpose = "save time by not preparing the model for 'predict --abstain-below'"
    parser.add_to[_MODEL]("--no-familiarity", action="store_true", help=purpose)


def _add_weight_flag(parser: _Parser) -> None:
    purpose = "the column that says how many rows each counts for"
    parser.add_to[_COLUMNS]("--sample-weight", metavar="COLUMN", help=purpose)


def _add_training_flags(parser: _Parser) -> None:
    """Add the flags that `fit` and `evaluate` share."""
    _add_columns_flag(parser.add_argument, "--label", "the column of classes to predict")
    parser.add_argument("--target", metavar="COLUMN", help="in place of --label, a column of amounts")
    _add_input_flags(parser)
    _add_columns_flag(parser.add_argument, "--ignore", "a column to leave out, such as an id")
    _add_columns_flag(
        parser.add_to[_COLUMNS], "--categorical", "a column of categories that are number codes"
    )
    _add_weight_flag(parser)
    parser.set_defaults(settings=_add_settings(parser), random_state=0)
    parser.add_to[_SOLVER]("--standardize", action="store_true", help="the same as --scale standard")


def _add_settings(parser: _Parser) -> list[str]:
    """Add a flag for each of the estimator's parameters, and return the names of those parameters.

    A flag that is not given is absent from the result, so the estimator's default applies. The help repeats
    those defaults, and a test keeps the two alike.
    """
    names = ["early_stopping"]

    def add_setting(
        section: str, flag: str, parse: Parse, metavar: str | None, purpose: str, **options: Any
    ) -> None:
        options |= {"type": parse, "metavar": metavar, "help": purpose, "default": argparse.SUPPRESS}
        names.append(parser.add_to[section](flag, **options).dest)

    add = partial(add_setting, _MODEL)
    purpose = "'balanced' gives each task's classes equal weight; or repeat as CLASS=X"
    add("--class-weight", _class_weight, "WEIGHT", purpose, action="append")
    purpose = "'shared' tunes and answers for tasks that training lacks (default: auto)"
    add("--unseen-task", str, None, purpose, choices=["auto", "error", "shared"])
    add("--n-jobs", int, "N", "threads; -1 is every core (default: -1)")
    add("--random-state", int, "N", "seed of all random choices (default: 0)")

    add = partial(add_setting, _RULE)
    add("--decision", str, None, "the rule that answers (default: vote)", choices=[*RULES, "blend"])
    add("--n-voters", int, "N", "neighbours that vote, if not --n-neighbors")
    purpose = "the rows that a task searches; auto pools for tasks that have too few (default: auto)"
    add("--reference", str, None, purpose, choices=["auto", "own", "pooled"])
    add("--bandwidth", float, "X", "how far a soft vote or a kernel reaches")
    add("--ridge", float, "X", "the penalty of kernel ridge regression (default: 0.1)")
    add("--borrow", float, "X", "the weight of other tasks' rows in a soft vote or a kernel, from 0 to 1")
    add("--calibration", _numbers, "A,B,C", "slopes from scores to log-probabilities")
    add("--blend", _json, "JSON", "the rules of --decision blend, as a tuned fit prints them")
    purpose = "divides the log-probabilities; a second is for unseen tasks (default: 1)"
    add("--temperature", _numbers, "X[,X]", purpose)
    add("--rare-class-rows", int, "N", "favour a near class of at most so many rows (default: 0)")
    purpose = "a row within R median distances of a training row gives its class the share S"
    add("--near-copies", _numbers, "R,S", purpose)

    add = partial(add_setting, _SOLVER)
    add("--n-neighbors", int, "N", "target neighbours of each row, and rows that vote (default: 3)")
    add("--push-weight", float, "X", "weight of the margin violations (default: 1)")
    add("--gamma0", float, "X", "holds the shared metric near the Euclidean; inf fixes it (default: 20)")
    purpose = "holds each task's own metric near zero; inf removes it; repeat as TASK=X for single tasks"
    add("--gamma", _task_weight, "X", f"{purpose} (default: 30)", action="append")
    purpose = "tasks that share a further metric; repeatable"
    add("--task-groups", _task_group, "NAME=TASK,TASK", purpose, action="append")
    add("--diagonal", int, "N", "rounds of learning a weight for each column (default: 0)")
    add("--retarget", int, "N", "times to choose the targets again under the learned metric (default: 1)")
    add("--n-components", int, "N", "columns to reduce wide data to")
    add("--tol", float, "X", "the relative duality gap to stop at (default: 0.2)")
    add("--max-iter", int, "N", "the most rounds (default: 100)")
    purpose = "keep the round that validates best"
    parser.add_to[_SOLVER]("--early-stopping", action="store_true", default=argparse.SUPPRESS, help=purpose)
    add("--validation-fraction", float, "X", "share of the rows that validates (default: 0.2)")
    add("--max-anchors", _count_or_none, "N", "the most rows that get targets, or none (default: 40000)")
    add("--max-memory", _size, "SIZE", "budget of the working set (default: 1G)")
    purpose = (
        "'standard' standardises the columns, 'asinh' also compresses long tails, 'rank' takes ranks, "
        "'uniform' scales all alike, 'none' keeps them (default: auto)"
    )
    add("--scale", str, None, purpose, choices=[name or "none" for name in TRANSFORMS])
    return names


def _add_predict_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("--proba", action="store_true", help="add each class's probability")
    add("--std", action="store_true", help="add each amount's standard deviation")
    add("--explain", action="store_true", help="add the training rows and the columns behind each answer")
    purpose = (
        "add each row's familiarity, from 0 to 1, and leave the prediction empty where it is under P; "
        "0.05 turns away about one in twenty rows of the known classes"
    )
    add("--abstain-below", type=_share, metavar="P", help=purpose)
    _add_query_flags(parser)


def _add_query_flags(parser: _Parser) -> None:
    """Add the flags that `predict` and `transform` share."""
    parser.set_defaults(proba=False, std=False, explain=False, abstain_below=None)  # `transform` lacks them
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from 'mtlmnn fit'")
    add("-o", "--output", type=Path, metavar="OUT", help="a .csv or .parquet file; default: standard output")
    add("--n-jobs", type=int, metavar="N", help="threads to use; default: as in training")
    _add_columns_flag(add, "--keep", "a column to copy to the output")
    add("--task-name", metavar="TASK", help="one task for all rows")
    add("--unseen-task", choices=["error", "shared"], help="refuse new tasks, or use what all tasks share")
    _add_input_flags(parser)
    purpose = "have a Dask cluster read Parquet, and write OUT as a folder"
    parser.add_to[_LARGE]("--scheduler", metavar="ADDRESS", help=purpose)


def _add_plot_flag(parser: _Parser, subject: str) -> None:
    parser.add_argument("--plot", type=Path, metavar="PICTURE", help=f"draw {subject} as PNG, SVG or PDF")


def _add_columns_flag(add: Callable[..., argparse.Action], flag: str, purpose: str) -> None:
    add(flag, action="append", default=[], metavar="COLUMN", help=f"{purpose}; repeatable")


def _add_input_flags(parser: _Parser, n_files: str = "+") -> None:
    """Add the data files, and the flags that become `ReadOptions`."""
    naming = "A COLUMN is a name, or a position from 1; -1 is the last, and 3-7 a range."
    parser.description = f"{parser.description} {naming}"
    purpose = "data files or Parquet folders, read as one table"
    parser.add_argument("files", nargs=n_files, type=Path, metavar="FILE", help=purpose)
    parser.add_argument("--task", metavar="COLUMN", help="the column of tasks, such as sites or customers")
    add = parser.add_to[_COLUMNS]
    add("--task-per-file", action="store_true", help="name each row's task after its file")
    purpose = "refuse or drop rows with missing values, or take stray words for such; default: use the rows"
    add("--missing", choices=["error", "drop", "median"], help=purpose)
    purpose = "further codes for a missing value in any column, such as -9; a model remembers them"
    add("--na-values", action="extend", type=_split_list, default=[], metavar="A,B", help=purpose)
    purpose = "take every label, task and category as a value of its own, also NA, Total, or 1.0 beside 1"
    add("--as-typed", action="store_true", help=purpose)
    add = parser.add_to[_LAYOUT]
    formats = ["csv", "excel", "parquet", "arff", "libsvm", "npz", "mat"]
    add("--format", choices=formats, help="the kind of file; csv is any delimited text")
    add("--sheet", metavar="SHEET", help="a workbook's sheet, by name or by position from 1")
    add("--sep", type=_separator, metavar="CHAR", help="the separator: a character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--skip-rows", type=_count_from_zero, metavar="N", help="the number of lines above the table")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--encoding", type=_encoding, default=UTF8, metavar="NAME", help="default: UTF-8")
