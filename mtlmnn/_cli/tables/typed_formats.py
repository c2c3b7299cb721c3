"""Read the formats that declare their own types: ARFF, LIBSVM, and the arrays of NumPy and MATLAB.

ARFF is parsed here because no library reads all of it: SciPy's reader lacks strings and sparse rows, and
liac-arff lacks dates, weights and comments.
"""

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
from sklearn.utils import gen_batches

from ..._utils.text import as_text, clean, quote_names
from .base import Chunk, InputError, ReadOptions, open_file, rows_per_chunk, warn

# The most distinct features in a LIBSVM file. It is a limit of memory, since the rows are made dense, and
# was chosen by judgement.
_MAX_LIBSVM_FEATURES = 20_000

# The type of an ARFF attribute: "numeric", "string", "date", or the list of a nominal attribute's values.
_ArffType = str | list[str]
# A quoted value, a comment, a brace, a bare value, a stray quote, or nothing before a comma.
_ARFF_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}]|[^\s,{}'"]+|['"]|(?<![^,])(?=,)""")
_ARFF_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def read_arff(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of a dense or sparse ARFF file, with their weights in a last column, "{weight}"."""
    with open_file(path, options.encoding) as stream:
        tokenized = ([token for token in _ARFF_TOKEN.findall(line) if token[:1] != "%"] for line in stream)
        lines = ((number, tokens) for number, tokens in enumerate(tokenized, 1) if tokens)
        types = _read_arff_header(path, lines)
        # A sparse row leaves out zeros and first values. Weka does not write what a string left out was.
        omitted = ["0" if t == "numeric" else t[0] if isinstance(t, list) else "?" for t in types.values()]
        # A column of 0 and 1 needs no encoding.
        nominal = [name for name, kind in types.items() if isinstance(kind, list) and {*kind} != {"0", "1"}]
        roles = {"--categorical": nominal, "--sample-weight": ["{weight}"]}
        columns = types | {"{weight}": "numeric"}
        while batch := dict(islice(lines, rows_per_chunk(len(types)))):
            rows = [_expand_arff_row(f"{path}, line {number}", row, omitted) for number, row in batch.items()]
            cells = pd.DataFrame(rows, index=list(batch), columns=list(columns), dtype=object)
            parsed = {name: _parse_arff_column(path, cells[name], kind) for name, kind in columns.items()}
            yield Chunk(path, pd.DataFrame(parsed, cells.index), gap="", roles=roles, auxiliary=["{weight}"])


def _read_arff_header(path: Path, lines: Iterator[tuple[int, list[str]]]) -> dict[str, _ArffType]:
    """Consume the numbered lines of tokens up to @data, and return the type of each attribute."""
    types: dict[str, _ArffType] = {}
    for number, tokens in lines:
        match [tokens[0].lower(), *tokens[1:]]:
            case ["@data", *_]:
                break
            case ["@relation", *_]:
                continue
            case ["@attribute", name, *_] if _unquote(name) in types:
                raise InputError(f"{path}, line {number} declares {_unquote(name)!r} a second time")
            case ["@attribute", name, "{", first, *others, "}"]:
                types[_unquote(name)] = [first, *others]
            case ["@attribute", name, kind, *_] if re.fullmatch("(?i)numeric|real|integer|string|date", kind):
                types[_unquote(name)] = re.sub("real|integer", "numeric", kind.lower())
            case _:
                raise InputError(f"{path}, line {number} is no numeric, nominal, string or date @attribute")
    return types


def _unquote(token: str) -> str:
    """Return the text of an ARFF token, without its quotes and escapes."""
    if token[:1] in ("'", '"'):
        token = re.sub(r"\\(.)", lambda match: _ARFF_ESCAPES.get(match[1], match[1]), token[1:-1])
    return clean(token)


def _expand_arff_row(place: str, tokens: list[str], omitted: list[str]) -> list[str]:
    """Return a token for each attribute, and then the row's weight, which is written as {5} at its end."""
    has_weight = len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}")
    tokens, weight = (tokens[:-3], tokens[-2]) if has_weight else (tokens, "1")
    if (tokens[0], tokens[-1]) == ("{", "}") and len(tokens) % 2 == 0:  # a sparse row: {index value, ...}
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


def _parse_arff_column(path: Path, tokens: pd.Series, kind: _ArffType) -> Any:
    """Return an array of the tokens' values, each checked against the declared type."""
    codes, distinct = pd.factorize(tokens.to_numpy())
    declared = {None, *map(_unquote, kind)} if isinstance(kind, list) else None
    values: list[Any] = []
    try:
        for value in (None if token in ("", "?") else _unquote(token) for token in distinct):
            if declared and value not in declared:
                raise ValueError
            values.append(float(value or "nan") if kind == "numeric" else value)
    except ValueError:
        line = tokens.index[np.argmax(codes == len(values))]
        raise InputError(f"{path}, line {line}: {tokens.name!r} is not declared to hold {value!r}") from None
    column = np.array(values, dtype=float if kind == "numeric" else object)[codes]
    return pd.array(column, dtype="string") if kind == "string" else column


def read_libsvm(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield chunks with the columns "label", "qid" if the rows have one, and the features that they use.

    A feature is named after its index, as "f7", so that files agree whether they count from 0 or from 1.
    """
    seen: set[int] = set()
    with open_file(path, options.encoding) as stream:
        numbered = ((number, line) for number, line in enumerate(stream, 1) if line.partition("#")[0].strip())
        # The width is not known before the lines are parsed, so 500 columns are assumed.
        while lines := dict(islice(numbered, rows_per_chunk(500))):
            X, _, query_ids = _parse_libsvm(path, lines)
            used = np.unique(X.indices)
            seen.update(used.tolist())
            if len(seen) > _MAX_LIBSVM_FEATURES:
                raise InputError(f"{path} uses more than {_MAX_LIBSVM_FEATURES:,} features, the limit")
            if len(query_ids) not in (0, len(lines)):
                raise InputError(f"{path} gives a qid for only some of its rows")
            # Indexing the columns would take memory in proportion to the largest index, which may be a hash.
            X = sparse.csr_array((X.data, used.searchsorted(X.indices), X.indptr), (len(lines), len(used)))
            cells = pd.DataFrame(X.toarray(), index=list(lines), columns=[f"f{index}" for index in used])
            if len(query_ids):
                cells.insert(0, "qid", query_ids)
            # The labels are taken as typed. A line that starts with a feature has none.
            starts = (line.partition("#")[0].split(None, 1)[0] for line in lines.values())
            cells.insert(0, "label", ["" if ":" in start else start for start in starts])
            yield Chunk(path, cells, sparse=True)


def _parse_libsvm(path: Path, lines: dict[int, str]) -> Any:
    """Return what `load_svmlight_file` makes of the numbered lines, or raise with the faulty one's number."""
    try:
        text = io.BytesIO("".join(lines.values()).encode())
        return load_svmlight_file(text, zero_based=True, query_id=True, multilabel=True)
    except (ValueError, OverflowError) as error:
        if len(lines) == 1:
            raise InputError(f"{path}, row {min(lines)} is not LIBSVM data: {error}") from None
        for number, line in lines.items():  # the library does not say which line is at fault
            _parse_libsvm(path, {number: line})
        raise


def complete_sparse_chunks(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Yield the chunks of a training table, with all the leading LIBSVM chunks given the same columns.

    Only the last of those tells which features and labels there are, so they are held until it has come.
    """
    held = []
    while (following := next(chunks, None)) and following.sparse:
        held.append(following)
    names = {name for chunk in held for name in chunk.cells if name.startswith("f")}
    features = sorted(names, key=lambda name: int(name[1:]))
    labels = _decode_libsvm_labels([text for chunk in held for text in chunk.cells["label"].unique()])
    while held:
        chunk = held.pop(0)  # so that its memory is freed once it is completed
        table = pd.DataFrame({name: chunk.cells["label"].map(values) for name, values in labels.items()})
        query_ids = chunk.cells.filter(["qid"])
        table = table.join([query_ids, chunk.cells.reindex(columns=features, fill_value=0.0)])
        yield Chunk(chunk.path, table, roles={"--label": list(labels), "--ignore": list(query_ids)})
    yield from chain([following] if following else [], chunks)


def _decode_libsvm_labels(texts: list[str]) -> dict[str, dict[str, Any]]:
    """Return, by the name of each label column, the value that it has for each of the texts.

    If any text lists several labels, as "0,2" does, each label gets a column of 0 and 1. Otherwise there is
    one column, in which equal numbers such as "+1" and "1" take the spelling that came first.
    """
    parsed = {text: tuple(float(part) for part in text.split(",") if part) for text in texts}
    if any(len(labels) > 1 for labels in parsed.values()):
        every = sorted(set(chain(*parsed.values())))
        return {f"label{as_text(n)}": {text: int(n in parsed[text]) for text in parsed} for n in every}
    first_spelling = {labels: text for text, labels in reversed(parsed.items())}
    return {"label": {text: first_spelling[labels] for text, labels in parsed.items()}}


def read_npz(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the arrays of a NumPy archive, side by side. Pickled arrays are refused."""
    with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        yield from _join_arrays(path, dict(archive), options)


def read_matlab(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the variables of a MATLAB file, side by side.

    If the largest is a cell array of matrices, as in X{t} and Y{t}, each of its cells is a task. The tasks
    then follow each other, and a last column numbers them from 1.
    """
    try:
        with warnings.catch_warnings():
            # Either sparse type will do, and older SciPy lacks the argument that chooses one.
            warnings.filterwarnings("ignore", "The default value for `spmatrix`", DeprecationWarning)
            variables = {name: array for name, array in loadmat(path).items() if not name.startswith("__")}
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's HDF5 format; save it again with the option -v7") from None
    cells = {name: array.ravel("F") for name, array in variables.items() if array.dtype == object}
    by_task = {name: arrays for name, arrays in cells.items() if any(_size(array) > 1 for array in arrays)}
    largest = max(variables, key=lambda name: sum(map(_size, cells.get(name, [variables[name]]))), default="")
    if largest not in by_task:
        yield from _join_arrays(path, variables, options)
        return
    by_task = {name: arrays for name, arrays in by_task.items() if len(arrays) == len(by_task[largest])}
    if unused := quote_names(name for name in variables if name not in by_task):
        warn(f"{path}: left out {unused}, for want of a cell with rows for each task of {largest!r}")
    # The side that varies from task to task counts the samples.
    shapes = {task: array.shape for task, array in enumerate(by_task[largest]) if _size(array)}
    heights_vary, widths_vary = (len({shape[side] for shape in shapes.values()}) > 1 for side in (0, -1))
    if heights_vary and widths_vary:
        raise InputError(f"{path}: the cells of {largest!r} differ in their columns, which tasks must share")
    transposed = widths_vary if heights_vary or widths_vary else None
    task_column, n_rows = "cell" if "task" in by_task else "task", 0
    for task in shapes:
        for chunk in _join_arrays(path, {name: by_task[name][task] for name in by_task}, options, transposed):
            table = chunk.cells.assign(**{task_column: task + 1}).set_axis(chunk.cells.index + n_rows)
            yield replace(chunk, cells=table, roles={"--task": [task_column]}, auxiliary=[task_column])
        n_rows = table.index[-1]


def _join_arrays(
    path: Path, arrays: Mapping[str, Any], options: ReadOptions, transposed: bool | None = None
) -> Iterator[Chunk]:
    """Yield a table in which a vector `y` is the column "y", and a matrix `X` gives "X1", "X2" and so on.

    The largest array sets the number of rows. `transposed` says whether its samples are its columns, and
    None has that worked out.
    """
    flat = {name: array for name, array in arrays.items() if array.ndim in (1, 2) and not array.dtype.names}
    if not flat:
        raise InputError(f"{path} holds no vector or matrix; take them out of any struct")
    largest = max(flat, key=lambda name: _size(flat[name]))
    if transposed is None:
        transposed = _is_transposed(path, flat, largest, options)
    n_rows, blocks = flat[largest].shape[-1 if transposed else 0], {}
    for name, array in flat.items():
        if array.dtype == object:  # a MATLAB cell array, in which each value is wrapped in an array
            array = np.frompyfunc(lambda cell: cell.item() if cell.size == 1 else None, 1, 1)(array)
        if array.shape == (1, n_rows) or (transposed and array.shape[-1] == n_rows):
            array = array.T
        if array.shape[0] == n_rows:
            blocks[name] = block = array.tocsr() if sparse.issparse(array) else array.reshape(n_rows, -1)
            # The toolboxes that keep samples in columns also mark each one's class with a single 1.
            may_be_classes = transposed and name != largest and block.shape[1] > 1
            if may_be_classes and ((block != 0).sum(axis=1) == 1).all():
                blocks[name] = np.asarray(abs(block).argmax(axis=1)).reshape(-1, 1) + 1
        elif array.ndim == 2 and min(array.shape) > 1:
            raise InputError(
                f"{path}: {largest!r} has {n_rows} rows but {name!r} has {array.shape[0]}; transpose one "
                "if its samples are columns, or else save each table in a file of its own"
            )
    if unused := quote_names(name for name in arrays if name not in blocks):
        warn(f"{path}: left out {unused}, for want of a row for each of the {n_rows} of {largest!r}")
    layout = {"width": blocks[largest].shape[1], "turned": transposed}
    for rows in gen_batches(n_rows, rows_per_chunk(sum(block.shape[1] for block in blocks.values()))):
        frames = []
        for name, block in blocks.items():
            names = [name] if block.shape[1] == 1 else [f"{name}{at + 1}" for at in range(block.shape[1])]
            values = block[rows].toarray() if sparse.issparse(block) else block[rows]
            frames.append(pd.DataFrame(values, range(rows.start + 1, rows.stop + 1), names))
        yield Chunk(path, pd.concat(frames, axis=1), typed=True, layout=layout)


def _is_transposed(path: Path, arrays: Mapping[str, Any], largest: str, options: ReadOptions) -> bool:
    """Return whether the largest array's samples are its columns, as a model or the other arrays show."""
    height, width = arrays[largest].shape[0], arrays[largest].shape[-1]
    if (n_features := options.remembered.get("width")) in (height, width):
        return options.remembered["turned"] if height == width else n_features == height
    shapes = {name: array.shape for name, array in arrays.items() if name != largest}
    if any(shape[0] == height or shape == (1, height) for shape in shapes.values()):
        return False
    # An array that matches the width may hold the features' names. It is taken for labels only if the matrix
    # is wider than it is tall, or if the user named it.
    if any(width in shapes[name] and (width > height or name in options.known_names) for name in shapes):
        warn(f"{path}: {largest!r} is transposed, since each of its columns seems to be a sample")
        return True
    return False


def _size(array: Any) -> int:
    """Return the number of entries. A sparse matrix's `size` would leave out the zeros."""
    return prod(array.shape)
