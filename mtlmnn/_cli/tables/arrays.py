"""NumPy and MATLAB files. A vector `y` is the column `y`, and a matrix `X` gives `X1`, `X2`..."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import loadmat

from .table import Chunk, InputError, ReadOptions, listing, rows_per_chunk, warn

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
