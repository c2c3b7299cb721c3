"""The `mtlmnn` command."""

import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from tqdm import tqdm

from .parser import build_parser, flags_named_in, with_positions_attached
from .tables.base import InputError, InputWarning


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    try:
        with _checked_output(), warnings.catch_warnings():
            args = parser.parse_args(with_positions_attached(sys.argv[1:] if argv is None else argv))
            if args.command is None:
                parser.print_help()
                return 2
            command = importlib.import_module(f".{args.module}", __name__)
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = _WarningPrinter()
            command.run(args)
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
    """Give standard output a buffer of our own, which raises here if any byte fails to be written.

    Unbuffered, Python ignores a short write. Buffered, it fails again at exit, with status 120.
    """
    own = sys.stdout
    if own is not sys.__stdout__:  # a program that called `main` has put its own in place
        yield
        return
    if own is None:  # it was closed; a descriptor that is open only for reading refuses writes alike
        stream = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    else:
        own.flush()
        stream = open(own.fileno(), "w", encoding=own.encoding, errors=own.errors, closefd=False)  # noqa: SIM115
    with stream, redirect_stdout(stream):
        yield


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
    if flags := flags_named_in(str(problem)):
        return f"{problem} (see {', '.join(flags)})"
    return str(problem) or "out of memory"


def _say(text: str) -> None:
    tqdm.write("mtlmnn: " + " ".join(text.splitlines()), file=sys.stderr)
