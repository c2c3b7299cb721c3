"""One column of cells as numbers or as text."""

import math
import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd

from .table import Chunk

MISSING = frozenset({"", "?"})

_NUMBER = re.compile(r"[+\-−]?(\d+([.,]\d+)*\.?|[.,]\d+)([eE][+\-]?\d+)?")
_GROUPED = {
    ".": re.compile(r"[+\-−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+\-−]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
OTHER_MARK = {".": ",", ",": "."}


def looks_numeric(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return _NUMBER.fullmatch(text.strip()) is not None


def is_grouped(text: str, decimal: str) -> bool:
    """Whether `text` can be read as having thousands separators, given the decimal mark."""
    return _GROUPED[decimal].fullmatch(text) is not None


def clean(text: str) -> str:
    """Drop differences that nobody can see: padding, and the two ways to store an accent."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\ufeff"))


def as_text(value: object) -> str:
    """Return a cell as it would be typed, so that 3 is the same task in every format."""
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, bytes):
        return clean(value.decode())
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def texts(chunk: Chunk, name: str) -> np.ndarray:
    """Return a column as strings, with "" where a cell is missing."""
    cells = map(as_text, chunk.cells[name].tolist())
    return np.array(["" if cell in MISSING else cell for cell in cells], dtype=object)


def numbers(chunk: Chunk, name: str) -> np.ndarray:
    """Return a column as floats, with a value that is not finite where a cell is not a number."""
    if chunk.sparse and name not in chunk.cells:
        return np.zeros(len(chunk.cells))
    column = chunk.cells[name]
    if column.dtype.kind in "biuf":
        single = column.dtype.kind == "f" and column.dtype.itemsize <= 4
        return column.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)
    cells = column.tolist()
    with suppress(TypeError, ValueError):
        joined = "".join(cells)
        # float() would read the age band 18_24 as 1824.
        if "_" not in joined and OTHER_MARK[chunk.decimal] not in joined:
            plain = cells if chunk.decimal == "." else [cell.replace(",", ".") for cell in cells]
            return np.fromiter(map(float, plain), np.float64, len(cells))
    return np.array([_number(as_text(cell), chunk) for cell in cells], dtype=np.float64)


def _number(text: str, chunk: Chunk) -> float:
    other = OTHER_MARK[chunk.decimal]
    if chunk.thousands and is_grouped(text, chunk.decimal):
        text = text.replace(other, "")
    if "_" in text or other in text:
        return math.nan
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan
