"""Formats that carry their own types: Parquet, ARFF, LIBSVM, NumPy and MATLAB."""

import io
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import loadmat
from sklearn.datasets import load_svmlight_file

from .cells import clean
from .table import Chunk, InputError, ReadOptions, import_extra, listing, rows_per_chunk, warn
from .text import open_text

LIBSVM_LABEL = "label"
MAX_SPARSE_COLUMNS = 20_000
_LIBSVM_LINES = 2_000


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    parquet = import_extra("pyarrow.parquet", "parquet")
    with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        # pandas stores an unnamed index under such a name.
        stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        first = 1
        batches = file.iter_batches(rows_per_chunk(len(stored)), columns=stored, use_threads=False)
        for batch in batches if file.metadata.num_rows else [file.read(stored)]:
            cells = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            cells = cells.set_axis(range(first, first + len(cells))).rename(columns=clean)
            yield Chunk(path, cells, typed=True)
            first += len(cells)


def read_arff(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    # scikit-learn's copy of liac-arff. SciPy's reader lacks strings, sparse rows and non-ASCII text.
    from sklearn.externals import _arff as arff

    line_number = 0

    def lines(stream: Iterator[str]) -> Iterator[str]:
        nonlocal line_number
        for line in stream:
            line_number += 1
            yield line

    with open_text(path, options.encoding) as stream:
        try:
            content = arff.load(lines(stream), return_type=arff.DENSE_GEN)
            names = [clean(name) for name, _ in content["attributes"]]
            rows = ((line_number, values) for values in content["data"])
            while batch := dict(islice(rows, rows_per_chunk(len(names)))):
                yield Chunk(path, pd.DataFrame(list(batch.values()), index=list(batch), columns=names))
        except arff.ArffException as error:
            error.line = line_number
            raise InputError(f"{path}: {error}") from None


def read_libsvm(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Name each feature after its index, so that files agree whether they count from 0 or from 1."""
    seen: set[int] = set()
    with open_text(path, options.encoding) as stream:
        numbered = ((number, line) for number, line in enumerate(stream, 1) if line.partition("#")[0].strip())
        while lines := dict(islice(numbered, _LIBSVM_LINES)):
            X, _, query = _parse_libsvm(path, lines)
            used, columns = np.unique(X.indices, return_inverse=True)
            seen.update(used.tolist())
            if len(seen) > MAX_SPARSE_COLUMNS:
                raise InputError(f"{path} uses more than {MAX_SPARSE_COLUMNS:,} features, which is the limit")
            X = sparse.csr_array((X.data, columns, X.indptr), shape=(len(lines), len(used)))
            cells = pd.DataFrame(X.toarray(), index=list(lines), columns=[f"f{index}" for index in used])
            leading = {LIBSVM_LABEL: [line.split(None, 1)[0] for line in lines.values()]}
            if len(query):
                leading["qid"] = query
            yield Chunk(path, pd.DataFrame(leading, index=cells.index).join(cells), sparse=True)


def _parse_libsvm(path: Path, lines: dict[int, str]) -> Any:
    try:
        parsed = load_svmlight_file(
            io.BytesIO("".join(lines.values()).encode()), zero_based=True, query_id=True
        )
    except (ValueError, OverflowError) as error:
        if len(lines) == 1:
            raise InputError(f"{path}, row {min(lines)} is not LIBSVM data: {error}") from None
        for number, line in lines.items():  # the library does not say which line is at fault
            _parse_libsvm(path, {number: line})
        raise
    if len(parsed[2]) not in (0, len(lines)):
        raise InputError(f"{path} gives a qid for only some of its rows")
    return parsed


def read_npz(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        arrays = dict(archive)
    yield from _array_chunks(path, arrays)


def read_matlab(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    try:
        with warnings.catch_warnings():
            # Either sparse type will do, and older SciPy lacks the argument that chooses one.
            warnings.filterwarnings("ignore", "The default value for `spmatrix`", DeprecationWarning)
            variables = loadmat(path)
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's HDF5 format; save it again with the option -v7") from None
    arrays = {}
    for name, value in variables.items():
        if not name.startswith("__"):
            if value.dtype == object:  # a cell array, in which each value is wrapped in an array
                value = np.frompyfunc(lambda cell: cell.item() if cell.size == 1 else None, 1, 1)(value)
            arrays[name] = value
    yield from _array_chunks(path, arrays)


def _array_chunks(path: Path, arrays: Mapping[str, Any]) -> Iterator[Chunk]:
    """Lay arrays side by side: a vector `y` is the column `y`, and a matrix `X` gives `X1`, `X2`..."""
    flat = {name: array for name, array in arrays.items() if array.ndim in (1, 2) and not array.dtype.names}
    if not flat:
        raise InputError(f"{path} holds no vector or matrix")
    largest = max(flat, key=lambda name: np.prod(flat[name].shape))
    n_rows = flat[largest].shape[0]
    flat = {name: array.T if array.shape == (1, n_rows) else array for name, array in flat.items()}
    for name, array in flat.items():
        if array.shape[0] != n_rows and array.ndim == 2 and min(array.shape) > 1:
            raise InputError(
                f"{path}: {largest!r} has {n_rows} rows but {name!r} has {array.shape[0]}; "
                "save each table in a file of its own"
            )
    flat = {name: array for name, array in flat.items() if array.shape[0] == n_rows}
    if unused := [name for name in arrays if name not in flat]:
        warn(
            f"{path}: left out {listing(unused)}, for want of one row to each of the {n_rows} of {largest!r}"
        )
    blocks = {name: a.tocsr() if sparse.issparse(a) else a.reshape(n_rows, -1) for name, a in flat.items()}
    step = rows_per_chunk(sum(block.shape[1] for block in blocks.values()))
    for start in range(0, n_rows, step):
        frames = []
        for name, block in blocks.items():
            part = block[start : start + step]
            names = [name] if part.shape[1] == 1 else [f"{name}{at + 1}" for at in range(part.shape[1])]
            frames.append(pd.DataFrame(part.toarray() if sparse.issparse(part) else part, columns=names))
        cells = pd.concat(frames, axis=1)
        yield Chunk(path, cells.set_axis(range(start + 1, start + 1 + len(cells))), typed=True)
