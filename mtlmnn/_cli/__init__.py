"""The `mtlmnn` command.

`parser` defines all flags. Each command is a function that takes the parsed flags, in a module that is
imported only when the command runs, so that `--help` need not wait for scikit-learn. Commands report a
mistake by raising `ValueError` or `OSError`, which `main` turns into one line on standard error.
"""

import os
import pkgutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache

from tqdm import tqdm

from .parser import attach_negative_values, build_parser, find_flags_in
from .tables.base import InputError, InputWarning


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return the exit status."""
    parser = build_parser()
    say_once = cache(_say)
    try:
        with _checked_output(), warnings.catch_warnings():
            args = parser.parse_args(attach_negative_values(sys.argv[1:] if argv is None else argv))
            if args.command is None:
                parser.print_help()
                return 2
            command = pkgutil.resolve_name(f"{__name__}.{args.function}")
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = lambda message, *_, **__: say_once(f"warning: {_explain(message)}")
            command(args)
    except BrokenPipeError:  # the reader has left, as `head` does
        return 141
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except (ValueError, OSError, MemoryError) as error:
        _say(f"error: {_explain(error)}")
        return 1
    return 0


@contextmanager
def _checked_output() -> Iterator[None]:
    """Give standard output a fresh buffer, which raises on leaving the block if any byte was not written.

    Unbuffered, Python ignores a short write. With its usual buffer, it fails again at exit, with status 120.
    """
    stdout = sys.stdout
    if stdout is not sys.__stdout__:  # a program that called `main` has redirected it
        yield
        return
    if stdout is None:  # it was closed; a descriptor that is open only for reading refuses writes alike
        stream = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    else:
        stdout.flush()
        stream = open(stdout.fileno(), "w", -1, stdout.encoding, stdout.errors, closefd=False)  # noqa: SIM115
    with stream, redirect_stdout(stream):
        yield


def _explain(problem: object) -> str:
    """Return the text of an error or a warning. The estimators name parameters, so their flags are added."""
    if isinstance(problem, OSError) and problem.strerror:
        return f"{problem.filename}: {problem.strerror}" if problem.filename else problem.strerror
    if not isinstance(problem, InputError | InputWarning) and (flags := find_flags_in(str(problem))):
        return f"{problem} (see {', '.join(flags)})"
    return str(problem) or "out of memory"


def _say(text: str) -> None:
    """Write one line to standard error, without breaking a progress bar."""
    tqdm.write("mtlmnn: " + " ".join(text.splitlines()), file=sys.stderr)
