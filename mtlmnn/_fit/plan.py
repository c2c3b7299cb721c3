"""Deciding once, from sizes alone, what form a problem takes and whether it fits in memory.

The solver works in one of three kinds of *coordinates*:

- "columns": those of X.
- "span": an orthonormal basis of the training rows, if they are fewer than the columns. It loses nothing.
- "range": a few hundred leading directions, if neither of those is affordable. See `reduction`.

Its factors are *square*, which is faster for narrow rows, or *thin*, with far fewer columns than rows.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from .._data.dataset import Dataset
from .._solver.thin.descent import FIRST_RANK
from .._solver.thin.solver import MAX_SQUARE_COLUMNS
from .._utils.arrays import Array
from .._utils.memory import memory_limit, require_memory
from .config import FitConfig, Start
from .reduction import range_size
from .structure import TrainingRows

# Thin factors are faster from this many columns on, if the tasks have fewer than so many rows for each column
# and block. Both were chosen by judgement. They decide the speed of a fit, and not its optimum.
_MIN_THIN_COLUMNS, _MAX_ROWS_PER_COLUMN = 96, 4
# The widest d x d scatter matrix that `n_components` decomposes. A limit of time and memory.
_MAX_SCATTER_COLUMNS = 4096
# The span of sparse rows is dense, so its directions and cells are limited, for time and memory.
_MAX_SPAN_SIZE, _MAX_SPAN_CELLS = 2048, 1 << 25

Storage = Literal["dense", "sparse", "cluster"]
Coordinates = Literal["columns", "span", "range"]


@dataclass(frozen=True)
class SolverPlan:
    """The decisions that the rest of the set-up follows, and an estimate of the memory that they need."""

    storage: Storage  # how X is held while it is cleaned, scaled and reduced
    coordinates: Coordinates
    size: int  # the number of rows and columns of the shared block
    thin: bool  # whether the factors are thin, and not square
    has_floor: bool  # whether the shared block is a multiple of the identity plus a thin factor's product
    needed_bytes: float


def choose_plan(data: Dataset, rows: TrainingRows, config: FitConfig, start: Start) -> SolverPlan:
    """Return the plan for a fit, or raise a MemoryError that names settings under which it would fit.

    Where the plan's `storage` is "dense" and that of X is not, the caller is to densify or fetch the rows.
    """
    storage: Storage = "sparse" if sparse.issparse(data.X) else "dense" if data.is_local else "cluster"
    planner = _Planner(data.X.shape, storage, rows, len(rows.used()), config, start)
    plan = planner.plan()
    if storage == "cluster":
        # Thin factors need the rows in this process. Both together may take less room than square factors.
        fetched = replace(planner, storage="dense")
        local_plan, n_bytes = fetched.plan(), data.X.dtype.itemsize * math.prod(data.X.shape)
        if local_plan.thin and (config.thin or local_plan.needed_bytes + n_bytes < plan.needed_bytes):
            planner, plan = fetched, local_plan
    if plan.needed_bytes > memory_limit()[0]:
        n_blocks = rows.structure.n_blocks
        what = f"Learning {n_blocks} metric{'s' * (n_blocks > 1)} on {data.X.shape[1]} columns"
        require_memory(plan.needed_bytes, what, planner.advice())
    return plan


@dataclass(frozen=True)
class _Planner:
    """The facts that a plan depends on. `replace` on it shows what other settings would lead to."""

    shape: tuple[int, int]  # of X
    storage: Storage  # how X is given
    rows: TrainingRows
    n_used: int  # the number of distinct rows that take part
    config: FitConfig
    start: Start

    def plan(self) -> SolverPlan:
        """Return the plan for these facts, whether or not it fits in memory.

        Sparse rows from which nothing is learned need no reduction, and keep their sparse columns.
        """
        (n, d), config, earlier, structure = self.shape, self.config, self.start.metric, self.rows.structure
        # Zeros stay zeros if the columns are only scaled, by factors that need no dense rows to be learned.
        keeps_zeros = (
            earlier.space.transform.is_identity
            if earlier
            else config.transform.is_linear and not config.diagonal
        )
        stays_sparse = self.storage == "sparse" and keeps_zeros
        if stays_sparse and not structure.learns and not self._is_reduced() and config.thin is not False:
            return SolverPlan("sparse", "columns", d, thin=True, has_floor=True, needed_bytes=0)

        storage, coordinates, width, needed = self.storage, self._coordinates(), d, 0.0
        if coordinates == "span":
            width, needed = self.n_used, 32.0 * self.n_used * d
        elif coordinates == "range":
            width = earlier.space.size if earlier else range_size(self.rows.tasks, config.n_components, d)
            needed = 40.0 * width * (n + d)
        if storage == "sparse" and not (stays_sparse and coordinates == "range"):
            storage, needed = "dense", needed + 16.0 * n * d

        size = min(width, config.n_components or width)
        sizes = np.array([len(task.rows) for task in self.rows.tasks], float)
        thin = self._takes_thin_factors(size, sizes)
        has_floor = thin and size > MAX_SQUARE_COLUMNS
        if size < width or not has_floor:
            needed += 100.0 * width**2  # scatter matrices and their decompositions
        # Each entry of a factor costs its L-BFGS history and some ten or twenty float64 arrays: about 220
        # bytes in a square factor, and 150 in a thin one.
        if not thin:
            needed += 220.0 * structure.n_blocks * size**2
        elif structure.learns:
            spans = np.r_[np.minimum(sizes[structure.with_block], size), [size] * len(structure.groups)]
            ranks = np.minimum(spans, 2 * FIRST_RANK)
            needed += 150.0 * (spans @ ranks + size * (4 * FIRST_RANK if has_floor else size))
            needed += 16.0 * (d if coordinates == "span" else size) * ranks.sum()  # the model's factors
            # The rows in the solver's coordinates and after a map, and the matrices that prove the gap.
            needed += 8.0 * size * (n + 4 * sizes.max()) + 16 * (spans @ spans + 3.0 * size**2)
        return SolverPlan(storage, coordinates, size, thin, has_floor, needed)

    def _is_reduced(self) -> bool:
        """Return whether the metric is to have fewer outputs than X has columns."""
        had_projection = self.start.metric is not None and self.start.metric.space.projection is not None
        return had_projection or (self.config.n_components or math.inf) < self.shape[1]

    def _coordinates(self) -> Coordinates:
        """Return the coordinates to learn in. A range loses some information, so it is the last resort."""
        d, earlier, is_sparse = self.shape[1], self.start.metric, self.storage == "sparse"
        if self.storage == "cluster":
            return "columns"
        if earlier is not None and earlier.space.projection is not None:
            return "range" if is_sparse or d > _MAX_SCATTER_COLUMNS else "columns"
        span_size = min(d, self.n_used)
        if self._is_reduced():
            too_large = is_sparse or span_size > _MAX_SCATTER_COLUMNS
        else:
            large_span = span_size > _MAX_SPAN_SIZE or self.n_used * d > _MAX_SPAN_CELLS
            too_large = is_sparse and earlier is None and large_span
        # A checkpoint of square factors was written for all columns or their span, and has to go on there.
        if too_large and self.config.thin is not False:
            return "range"
        return "span" if d > self.n_used else "columns"

    def _takes_thin_factors(self, size: int, sizes: Array) -> bool:
        """Return whether a shared block of this `size` gets thin factors, for tasks of these `sizes` in rows.

        The thin solver needs the rows in this process, and a penalty on every block that can change.
        """
        structure = self.rows.structure
        if self.storage == "cluster" or not all(structure.weights[structure.n_frozen(self.start) :]):
            return False
        if self.config.thin is not None:
            return self.config.thin
        # Thin factors map all of a task's rows in every step, and square ones only those that are in a pair.
        # So they need few rows, of which a good share are anchors.
        few_rows = sizes.sum() < _MAX_ROWS_PER_COLUMN * size * (structure.n_blocks - 1)
        is_faster = size >= _MIN_THIN_COLUMNS and few_rows and (sizes <= 4 * structure.n_anchors).all()
        return bool(is_faster or size > MAX_SQUARE_COLUMNS)

    def advice(self) -> str:
        """Return a sentence that names settings under which the fit would take half the memory limit."""
        budget, config, structure = memory_limit()[0] / 2, self.config, self.rows.structure
        remedies = []
        for count in () if self.start.metric else (256, 64, 16, 4, 1):
            reduced = replace(self, config=replace(config, n_components=count))
            if count < (config.n_components or self.shape[1]) and reduced.plan().needed_bytes <= budget:
                remedies.append(f"set n_components={count}")
                break
        shared_only = replace(self.rows, structure=replace(structure, groups={}, with_block=[]))
        if structure.n_blocks > 1 and replace(self, rows=shared_only).plan().needed_bytes <= budget:
            remedies.append("set gamma=inf to learn the shared metric alone")
        advice = ", or ".join(remedies) or "reduce the columns first, as TruncatedSVD does"
        return advice[0].upper() + advice[1:]
