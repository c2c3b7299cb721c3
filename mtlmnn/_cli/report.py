"""What the commands show: progress, aligned tables and pictures."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .._utils.files import atomic_write
from .files import check_output
from .tables.table import InputError, import_extra

_PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


def on_terminal() -> bool:
    return sys.stderr.isatty()


def progress(unit: str, total: int | None = None) -> tqdm:
    return tqdm(total=total, unit=f" {unit}", disable=not on_terminal(), leave=False, file=sys.stderr)


def show(text: str = "") -> None:
    """Print users' text without letting it steer the terminal, or fail on one that lacks its letters."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        show("   ".join([first.ljust(widths[0]), *cells]).rstrip())


def check_picture(path: Path | None, inputs: Sequence[Path]) -> None:
    if path is not None:
        if path.suffix.lower() not in _PICTURE_SUFFIXES:
            raise InputError(f"cannot write {path}: a picture can be {', '.join(_PICTURE_SUFFIXES)}")
        import_extra("matplotlib", "plot")
        check_output(path, inputs)


def save_picture(figure: Any, path: Path) -> None:
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)
