"""Weka's ARFF. SciPy's reader lacks strings and sparse rows; liac-arff lacks dates, weights and comments."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import loadmat
from sklearn.datasets import load_svmlight_file

from .base import Chunk, InputError, ReadOptions, listing, open_file, rows_per_chunk, warn
from .cells import as_text, clean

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


MAX_SPARSE_COLUMNS = 20_000
_LINES = 2_000


def read_libsvm(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Name each feature after its index, so that files agree whether they count from 0 or from 1."""
    seen: set[int] = set()
    with open_file(path, options.encoding) as stream:
        numbered = ((number, line) for number, line in enumerate(stream, 1) if line.partition("#")[0].strip())
        while lines := dict(islice(numbered, _LINES)):
            X, _, query = _parse(path, lines)
            used, columns = np.unique(X.indices, return_inverse=True)
            seen.update(used.tolist())
            if len(seen) > MAX_SPARSE_COLUMNS:
                raise InputError(f"{path} uses more than {MAX_SPARSE_COLUMNS:,} features, which is the limit")
            if len(query) not in (0, len(lines)):
                raise InputError(f"{path} gives a qid for only some of its rows")
            X = sparse.csr_array((X.data, columns, X.indptr), shape=(len(lines), len(used)))
            cells = pd.DataFrame(X.toarray(), index=list(lines), columns=[f"f{index}" for index in used])
            starts = (line.partition("#")[0].split(None, 1)[0] for line in lines.values())
            leading = {
                "label": ["" if ":" in s else s for s in starts],
                **({"qid": query} if len(query) else {}),
            }
            yield Chunk(path, pd.DataFrame(leading, index=cells.index).join(cells), sparse=True)


def _parse(path: Path, lines: dict[int, str]) -> Any:
    try:
        text = io.BytesIO("".join(lines.values()).encode())
        return load_svmlight_file(text, zero_based=True, query_id=True, multilabel=True)
    except (ValueError, OverflowError) as error:
        if len(lines) == 1:
            raise InputError(f"{path}, row {min(lines)} is not LIBSVM data: {error}") from None
        for number, line in lines.items():  # the library does not say which line is at fault
            _parse(path, {number: line})
        raise


def completed(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Give a training table's sparse chunks the same columns, and their labels one spelling."""
    held = []
    while (after := next(chunks, None)) and after.sparse:
        held.append(after)
    names = {name for chunk in held for name in chunk.cells if name.startswith("f")}
    features = sorted(names, key=lambda name: (len(name), name))
    labels = _labels([text for chunk in held for text in chunk.cells["label"].unique()])
    while held:
        cells = (chunk := held.pop(0)).cells
        leading = pd.DataFrame({name: cells["label"].map(values) for name, values in labels.items()})
        table = leading.join([cells.filter(["qid"]), cells.reindex(columns=features, fill_value=0.0)])
        yield Chunk(
            chunk.path, table, marks={"--label": list(labels), "--ignore": list(cells.filter(["qid"]))}
        )
    yield from chain([after] if after else [], chunks)


def _labels(texts: list[str]) -> dict[str, dict[str, Any]]:
    """Return the columns of labels, with each one's value for each text. `0,2` sets two of several."""
    numbers = {text: tuple(float(own) for own in text.split(",") if own) for text in texts}
    if any(len(own) > 1 for own in numbers.values()):
        every = sorted(set(chain(*numbers.values())))
        return {f"label{as_text(n)}": {text: int(n in own) for text, own in numbers.items()} for n in every}
    first = {own: text for text, own in reversed(numbers.items())}
    return {"label": {text: first[own] for text, own in numbers.items()}}


Arrays = Mapping[str, Any]


def read_npz(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        yield from _chunks(path, dict(archive), options)


def read_matlab(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    try:
        with warnings.catch_warnings():
            # Either sparse type will do, and older SciPy lacks the argument that chooses one.
            warnings.filterwarnings("ignore", "The default value for `spmatrix`", DeprecationWarning)
            variables = {name: own for name, own in loadmat(path).items() if not name.startswith("__")}
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's HDF5 format; save it again with the option -v7") from None
    cells = {name: own.ravel("F") for name, own in variables.items() if own.dtype == object}
    by_task = {name: own for name, own in cells.items() if any(_size(cell) > 1 for cell in own)}
    largest = max(variables, key=lambda name: sum(map(_size, cells.get(name, [variables[name]]))), default="")
    if largest not in by_task:
        yield from _chunks(path, variables, options)
        return
    by_task = {name: own for name, own in by_task.items() if len(own) == len(by_task[largest])}
    if unused := [name for name in variables if name not in by_task]:
        warn(f"{path}: left out {listing(unused)}, for want of a cell with rows for each task of {largest!r}")
    # The side that varies from task to task counts the samples.
    heights, widths = (len({cell.shape[side] for cell in cells[largest] if _size(cell)}) for side in (0, -1))
    if min(heights, widths) > 1:
        raise InputError(f"{path}: the cells of {largest!r} differ in their columns, which tasks must share")
    column, first = "cell" if "task" in by_task else "task", 1
    for task in (task for task, cell in enumerate(cells[largest]) if _size(cell)):
        arrays = {name: own[task] for name, own in by_task.items()}
        for chunk in _chunks(path, arrays, options, None if heights == widths else widths > 1):
            table = chunk.cells.assign(**{column: task + 1}).set_axis(chunk.cells.index + first - 1)
            yield replace(chunk, cells=table, marks={"--task": [column]}, beside=[column])
        first = table.index[-1] + 1


def _size(array: Any) -> int:
    return prod(array.shape)  # a sparse matrix's own size leaves out the zeros


def _samples_are_columns(path: Path, arrays: Arrays, largest: str, options: ReadOptions) -> bool:
    height, width = arrays[largest].shape[0], arrays[largest].shape[-1]
    if (usual := options.usual.get("width")) in (height, width):
        return options.usual["turned"] if height == width else usual == height
    others = {name: own.shape for name, own in arrays.items() if name != largest}
    if any(shape[0] == height or shape == (1, height) for shape in others.values()):
        return False
    if turned := any(width in own and (width > height or n in options.names) for n, own in others.items()):
        warn(f"{path}: {largest!r} is transposed, since each of its columns seems to be a sample")
    return turned


def _as_rows(array: Any, n_rows: int, turned: bool) -> Any:
    if array.dtype == object:  # a cell array, in which each value is wrapped in an array
        array = np.frompyfunc(lambda cell: cell.item() if cell.size == 1 else None, 1, 1)(array)
    return array.T if array.shape == (1, n_rows) or (turned and array.shape[-1] == n_rows) else array


def _chunks(path: Path, arrays: Arrays, options: ReadOptions, turned: bool | None = None) -> Iterator[Chunk]:
    flat = {name: array for name, array in arrays.items() if array.ndim in (1, 2) and not array.dtype.names}
    if not flat:
        raise InputError(f"{path} holds no vector or matrix; take them out of any struct")
    largest = max(flat, key=lambda name: _size(flat[name]))
    turned = _samples_are_columns(path, flat, largest, options) if turned is None else turned
    n_rows, blocks = flat[largest].shape[-1 if turned else 0], {}
    for name, array in flat.items():
        if (array := _as_rows(array, n_rows, turned)).shape[0] == n_rows:
            blocks[name] = own = array.tocsr() if sparse.issparse(array) else array.reshape(n_rows, -1)
            # The toolboxes that keep samples in columns also mark each one's class with a single 1.
            if turned and name != largest and own.shape[1] > 1 and ((own != 0).sum(axis=1) == 1).all():
                blocks[name] = np.asarray(abs(own).argmax(axis=1)).reshape(-1, 1) + 1
        elif array.ndim == 2 and min(array.shape) > 1:
            raise InputError(
                f"{path}: {largest!r} has {n_rows} rows but {name!r} has {array.shape[0]}; transpose one "
                "if its samples are columns, or else save each table in a file of its own"
            )
    if unused := [name for name in arrays if name not in blocks]:
        warn(f"{path}: left out {listing(unused)}, for want of a row for each of the {n_rows} of {largest!r}")
    step = rows_per_chunk(sum(block.shape[1] for block in blocks.values()))
    for start in range(0, n_rows, step):
        frames = []
        for name, block in blocks.items():
            part = block[start : start + step]
            names = [name] if part.shape[1] == 1 else [f"{name}{at + 1}" for at in range(part.shape[1])]
            frames.append(pd.DataFrame(part.toarray() if sparse.issparse(part) else part, columns=names))
        cells = pd.concat(frames, axis=1).set_axis(range(start + 1, min(start + step, n_rows) + 1))
        yield Chunk(path, cells, typed=True, found={"width": blocks[largest].shape[1], "turned": turned})
