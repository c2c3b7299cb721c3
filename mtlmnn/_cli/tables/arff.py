"""Weka's ARFF. SciPy's reader lacks strings and sparse rows; liac-arff lacks dates, weights and comments."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .cells import clean
from .table import Chunk, InputError, ReadOptions, open_file, rows_per_chunk

Kind = str | list[str]  # "numeric", "string", "date", or a nominal's values

_WEIGHT = "{weight}"
_KINDS = {"numeric": "numeric", "real": "numeric", "integer": "numeric", "string": "string", "date": "date"}
# A quoted value, a comment, a brace, a bare value, a stray quote, or nothing before a comma.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}]|[^\s,{}'"]+|['"]|(?<![^,])(?=,)""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def read_arff(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    with open_file(path, options.encoding) as stream:
        split = ([token for token in _TOKEN.findall(line) if token[:1] != "%"] for line in stream)
        lines = ((number, tokens) for number, tokens in enumerate(split, 1) if tokens)
        kinds = _declarations(path, lines)
        # A sparse row leaves out zeros and first values. Weka does not write what a string left out was.
        omitted = ["0" if k == "numeric" else k[0] if isinstance(k, list) else "?" for k in kinds.values()]
        # A column of 0 and 1 is its own encoding.
        nominal = [name for name, own in kinds.items() if isinstance(own, list) and {*own} != {"0", "1"}]
        marks = {"--categorical": nominal, "--sample-weight": [_WEIGHT]}
        while batch := dict(islice(lines, rows_per_chunk(len(kinds)))):
            grid = np.array([_row(f"{path}, line {n}", row, omitted) for n, row in batch.items()], object)
            columns = zip([*kinds.items(), (_WEIGHT, "numeric")], grid.T, strict=True)
            cells = {name: _column(path, list(batch), name, kind, own) for (name, kind), own in columns}
            yield Chunk(path, pd.DataFrame(cells, index=list(batch)), gap="", marks=marks, beside=[_WEIGHT])


def _declarations(path: Path, lines: Iterator[tuple[int, list[str]]]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for number, tokens in lines:
        match [tokens[0].lower(), *tokens[1:]]:
            case ["@data", *_]:
                break
            case ["@relation", *_]:
                continue
            case ["@attribute", name, *_] if _text(name) in kinds:
                raise InputError(f"{path}, line {number} declares {_text(name)!r} a second time")
            case ["@attribute", name, "{", first, *others, "}"]:
                kinds[_text(name)] = [first, *others]
            case ["@attribute", name, kind, *_] if kind.lower() in _KINDS:
                kinds[_text(name)] = _KINDS[kind.lower()]
            case _:
                raise InputError(f"{path}, line {number} is no numeric, nominal, string or date @attribute")
    return kinds


def _text(token: str) -> str:
    if token[:1] in ("'", '"'):
        token = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])
    return clean(token)


def _row(place: str, tokens: list[str], omitted: list[str]) -> list[str]:
    """Return a token for each attribute, and the row's weight."""
    weighed = len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}")
    tokens, weight = (tokens[:-3], tokens[-2]) if weighed else (tokens, "1")
    if (tokens[0], tokens[-1]) == ("{", "}") and len(tokens) % 2 == 0:
        pairs, tokens = zip(tokens[1:-1:2], tokens[2:-1:2], strict=True), list(omitted)
        for index, token in pairs:
            if not index.isdecimal() or int(index) >= len(omitted):
                raise InputError(f"{place}: no attribute has the index {index}")
            tokens[int(index)] = token
    if len(tokens) > len(omitted):  # to Weka, commas are only white space
        tokens = list(filter(None, tokens))
    if len(tokens) != len(omitted) or not {"'", '"', "{", "}"}.isdisjoint(tokens):
        raise InputError(f"{place} needs {len(omitted)} values, with quotes around any that has a space")
    return [*tokens, weight]


def _column(path: Path, lines: list[int], name: str, kind: Kind, tokens: np.ndarray) -> Any:
    codes, distinct = pd.factorize(tokens)
    declared = {None, *map(_text, kind)} if isinstance(kind, list) else None
    values: list[Any] = []
    try:
        for value in (None if token in ("", "?") else _text(token) for token in distinct):
            if declared and value not in declared:
                raise ValueError
            values.append(float(value or "nan") if kind == "numeric" else value)
    except ValueError:
        line = lines[np.argmax(codes == len(values))]
        raise InputError(f"{path}, line {line}: {name!r} is not declared to hold {value!r}") from None
    column = np.array(values, dtype=float if kind == "numeric" else object)[codes]
    return pd.array(column, dtype="string") if kind == "string" else column
