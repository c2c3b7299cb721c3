"""Types of the compiled kernels.

Their docstrings, with shapes, are beside their source: start at `ext/_kernels.pyx`, which defines the terms
and includes the `ext/*.pxi` files, or call `help(mtlmnn._kernels)`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_Floats = NDArray[np.float64]
_Positions = NDArray[np.int32]
_Offsets = NDArray[np.intp]

def runnable_builds() -> list[str]: ...
def current_build() -> str: ...
def use_build(name: str) -> None: ...
def openmp_threads() -> int: ...

class Rows:
    array: NDArray[Any]
    index: _Offsets | None
    centre: _Floats | None
    def __init__(
        self, array: NDArray[Any], index: _Offsets | None = None, centre: _Floats | None = None
    ) -> None: ...
    def __len__(self) -> int: ...

class Sparse:
    def __init__(self, matrix: Any) -> None: ...
    def times(self, right: NDArray[Any], out: NDArray[Any], threads: int) -> NDArray[Any]: ...
    def add_squares(
        self, rows: Sparse, columns: Sparse, norms: _Floats, squares: _Floats, threads: int
    ) -> None: ...

def multiply(
    jobs: list[tuple[Rows, NDArray[Any], NDArray[Any]]],
    threads: int,
    dtype: DTypeLike = ...,
    transposed: bool = False,
) -> None: ...
def map_rows(
    rows: list[Rows], maps: list[_Floats], threads: int, dtype: DTypeLike = ...
) -> list[NDArray[Any]]: ...
def matmul(left: _Floats, right: _Floats, threads: int) -> _Floats: ...
def cholesky(matrices: _Floats, threads: int) -> _Floats: ...
def factor_in_place(matrix: _Floats, threads: int, dtype: Any = ...) -> bool: ...
def history_dots(history: NDArray[np.float32], vector: _Floats, threads: int) -> _Floats: ...
def history_combine(
    history: NDArray[np.float32], weights: _Floats, vector: _Floats, threads: int
) -> _Floats: ...
def history_pair(
    step: _Floats, old_gradient: _Floats, gradient: _Floats, pair: NDArray[np.float32] | None, threads: int
) -> list[float]: ...
def penalise(
    matrices: _Floats,
    weights: _Floats,
    priors: _Floats,
    linear: _Floats,
    gradient: _Floats | None,
    threads: int,
) -> float: ...
def class_energies(
    z: _Floats | None,
    class_start: _Offsets,
    weight: _Floats | None,
    reach: _Floats,
    push_weight: float,
    queries: _Floats,
    threads: int,
) -> _Floats: ...
def survey_rows(rows: Rows, threads: int) -> tuple[NDArray[np.uint64], _Floats]: ...
def interpolate_columns(rows: Rows, knots: _Floats, values: _Floats, threads: int) -> NDArray[Any]: ...

class Panels:
    def __init__(self, rows: _Floats, dtype: Any) -> None: ...

def add_terms(
    scores: _Floats, queries: Rows, rows: Panels, manhattan: bool, roots: list[bool], jobs: Any, threads: int
) -> None: ...
def squared_distances(left: _Floats, right: _Floats, threads: int, out: _Floats | None = None) -> _Floats: ...
def manhattan_distances(left: _Floats, right: _Floats, threads: int) -> _Floats: ...
def decay(
    squares: _Floats, root: bool, rate: float, height: float, threads: int, out: _Floats | None = None
) -> _Floats: ...
def covariance(
    parameters: Sequence[float],
    squares: _Floats,
    left: _Floats,
    right: _Floats,
    threads: int,
    out: _Floats | None = None,
) -> _Floats: ...
def covariance_gradient(
    parameters: Sequence[float], squares: _Floats, rows: _Floats, derivatives: _Floats, threads: int
) -> _Floats: ...

class Index:
    rows: Rows
    products: int
    def __init__(
        self,
        rows: Rows,
        linear_map: _Floats | None = None,
        segments: _Offsets | None = None,
        coded_columns: int = 0,
        triangular: bool = False,
    ) -> None: ...
    def order(self) -> _Positions: ...

def open_indexes(indexes: list[Index], threads: int) -> list[Index]: ...
def nearest(
    jobs: Sequence[tuple[Index, Rows, _Positions | None]], k: int, tie: float, threads: int
) -> list[tuple[_Floats, _Offsets]]: ...
def impostors(
    jobs: Sequence[tuple[Index, Rows, _Positions, _Floats, _Offsets, _Positions, _Floats]],
    keep: float,
    cap: int,
    max_pairs: int,
    threads: int,
) -> list[tuple[_Offsets, _Positions, bool]] | None: ...

class Pairs:
    rows: Rows
    slot: int
    n_pairs: int
    def __init__(
        self,
        rows: Rows,
        slot: int,
        anchors: _Positions,
        start: _Offsets,
        other: _Positions,
        targets: _Positions | None = None,
        anchor_weight: _Floats | None = None,
        row_weight: _Floats | None = None,
        bases: tuple[_Floats, _Floats] | None = None,
    ) -> None: ...

class PairBatch:
    memory: NDArray[np.uint8]
    def __init__(
        self, pieces: list[Pairs], dtype: DTypeLike, threads: int, memory: NDArray[np.uint8] | None = None
    ) -> None: ...
    def measure(self, uppers: _Floats) -> tuple[list[_Floats], list[_Floats]]: ...
    def hinge(self, uppers: _Floats, smoothing: float, scale: float, gradients: _Floats) -> _Floats: ...
    def outer_sum(self, weights: list[_Floats], totals: _Floats) -> None: ...

class MappedBatch(PairBatch):
    def measure_mapped(self, z: NDArray[Any], floor: float) -> tuple[list[_Floats], list[_Floats]]: ...
    def hinge_mapped(
        self, z: NDArray[Any], floor: float, smoothing: float, pull: float, spread: NDArray[Any] | None = None
    ) -> _Floats: ...
    def derivatives(self, number: int) -> tuple[_Offsets, _Positions, _Floats]: ...

def renumber(
    anchors: _Positions,
    targets: _Positions,
    start: _Offsets,
    other: _Positions,
    first: int,
    max_rows: int,
    places: _Positions,
) -> list[NDArray[Any]]: ...
