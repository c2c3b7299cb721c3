"""The `mtlmnn` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from tqdm import tqdm

from .._io.tables.table import InputError, InputWarning
from . import apply, demo, evaluate, fit, inspect
from .settings import spell_as_flags


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mtlmnn: error: {message}; see '{self.prog} --help'\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="mtlmnn", description="Learn nearest-neighbour metrics for related tasks.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (evaluate, fit, apply, inspect, demo):
        module.add_commands(commands)
    args = parser.parse_args(argv)
    if "run" not in args:
        parser.print_help()
        return 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = _WarningPrinter()
            args.run(args)
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except (ValueError, OSError, MemoryError) as error:
        _say(f"error: {_explain(error)}")
        return 1
    return 0


class _WarningPrinter:
    def __init__(self) -> None:
        self.seen: set[str] = set()

    def __call__(self, message: Warning | str, *details: Any, **more: Any) -> None:
        if (text := _explain(message)) not in self.seen:
            self.seen.add(text)
            _say(f"warning: {text}")


def _explain(problem: object) -> str:
    if isinstance(problem, OSError) and problem.strerror:
        return f"{problem.filename}: {problem.strerror}" if problem.filename else problem.strerror
    if isinstance(problem, InputError | InputWarning):
        return str(problem)
    return spell_as_flags(str(problem)) or "out of memory"


def _say(text: str) -> None:
    tqdm.write("mtlmnn: " + " ".join(text.splitlines()), file=sys.stderr)
