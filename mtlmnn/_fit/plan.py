"""Which form a problem takes, and whether it fits the memory. Both follow from sizes alone."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from .._data.dataset import Dataset
from .._solver.thin.growth import FIRST_RANK
from .._solver.thin.solver import MOST_SQUARE
from .._utils.memory import memory_limit, require_memory
from .config import FitConfig, Start
from .reduction import range_size
from .structure import TrainingRows

# For each entry of a factor: the L-BFGS history, and some ten or twenty float64 arrays.
_BYTES_PER_SQUARE_ENTRY, _BYTES_PER_THIN_ENTRY = 220, 150
# Narrower blocks cost too little to be worth thinning.
_LEAST_THIN = 96
_MOST_ROWS_A_COLUMN = 4
# Past this, `n_components` does not look at a d x d scatter.
_MOST_SCATTERED = 4096
# The span of sparse rows is dense. Past either size it gives way to a leading range.
_MOST_SPARSE_SPAN, _MOST_SPAN_CELLS = 2048, 1 << 25
_ADVISED_COMPONENTS = (256, 64, 16, 4, 1)

# What the shards get: the columns of X, dense or sparse; the span of few rows; or a leading range.
Columns = Literal["dense", "sparse", "span", "range"]


@dataclass(frozen=True)
class SolverPlan:
    columns: Columns
    size: int  # of the shared block
    thin: bool
    needed_bytes: float

    @property
    def has_floor(self) -> bool:
        return self.thin and (self.size > MOST_SQUARE or self.columns == "sparse")


def choose_plan(
    data: Dataset, rows: TrainingRows, n_used: int, config: FitConfig, start: Start
) -> SolverPlan:
    """Refuses one that cannot fit, with settings under which it would."""
    plan = _form(data, rows, n_used, config, start)
    if plan.needed_bytes > memory_limit()[0]:
        n_blocks, d = rows.structure.n_blocks, data.X.shape[1]
        what = f"Learning {n_blocks} metric{'s' * (n_blocks > 1)} on {d} columns"
        require_memory(plan.needed_bytes, what, _advice(data, rows, n_used, config, start))
    return plan


def is_smaller_fetched(
    data: Dataset, rows: TrainingRows, n_used: int, config: FitConfig, start: Start
) -> bool:
    """Thin factors need the rows in this process. Both together may take less room than square factors."""
    stand_in = np.broadcast_to(np.zeros((), data.X.dtype), data.X.shape)
    here, there = (_form(own, rows, n_used, config, start) for own in (replace(data, X=stand_in), data))
    return here.thin and bool(config.thin or here.needed_bytes + stand_in.nbytes < there.needed_bytes)


def _advice(data: Dataset, rows: TrainingRows, n_used: int, config: FitConfig, start: Start) -> str:
    def fits(rows: TrainingRows, config: FitConfig) -> bool:
        return _form(data, rows, n_used, config, start).needed_bytes <= memory_limit()[0] / 2

    remedies, most = [], config.n_components or data.X.shape[1]
    counts = [] if start.metric else [count for count in _ADVISED_COMPONENTS if count < most]
    if count := next((own for own in counts if fits(rows, replace(config, n_components=own))), None):
        remedies.append(f"set n_components={count}")
    if rows.structure.n_blocks > 1 and fits(
        replace(rows, structure=replace(rows.structure, groups={}, with_own_block=[])), config
    ):
        remedies.append("set gamma=inf to learn the shared metric alone")
    advice = ", or ".join(remedies) or "reduce the columns first, as TruncatedSVD does"
    return advice[0].upper() + advice[1:]


def _columns(data: Dataset, rows: TrainingRows, n_used: int, config: FitConfig, start: Start) -> Columns:
    d, earlier = data.X.shape[1], start.metric
    is_sparse, full_size = sparse.issparse(data.X), min(d, n_used)
    if not data.is_local:
        return "dense"
    if earlier is not None and earlier.space.projection is not None:
        return "range" if is_sparse or d > _MOST_SCATTERED else "dense"
    if config.thin is not False:  # or else it goes on from a checkpoint of square factors on all columns
        if config.n_components is not None and config.n_components < d:
            if is_sparse or full_size > _MOST_SCATTERED:
                return "range"
        elif is_sparse and keeps_zeros(config, start) and not rows.structure.learns:
            return "sparse"
        elif (
            is_sparse and earlier is None and (full_size > _MOST_SPARSE_SPAN or n_used * d > _MOST_SPAN_CELLS)
        ):
            return "range"
    return "span" if d > n_used else "dense"


def keeps_zeros(config: FitConfig, start: Start) -> bool:
    """Whether choosing and applying the units leaves sparse rows sparse."""
    if start.metric is not None:
        return start.metric.space.transform.is_linear
    return config.transform.is_linear and not config.diagonal


def _form(data: Dataset, rows: TrainingRows, n_used: int, config: FitConfig, start: Start) -> SolverPlan:
    structure, (n, d), columns = rows.structure, data.X.shape, _columns(data, rows, n_used, config, start)
    if columns == "sparse":
        return SolverPlan(columns, d, True, 0)
    width, needed = d, 0.0
    if columns == "span":
        width, needed = n_used, 32.0 * n_used * d
    elif columns == "range":
        width = start.metric.space.size if start.metric else range_size(rows.tasks, config.n_components, d)
        needed = 40.0 * width * (n + d)
    if sparse.issparse(data.X) and not (columns == "range" and keeps_zeros(config, start)):
        needed += 16.0 * n * d

    size, sizes = (
        min(width, config.n_components or width),
        np.array([len(task.rows) for task in rows.tasks], float),
    )
    free = structure.weights_of_blocks(config.penalties)[1 + len(structure.groups) if start.frozen else 0 :]
    # Thin factors map all of a task's rows in every step, where square ones take only those that pairs touch.
    pays = size >= _LEAST_THIN and (sizes <= 4 * structure.n_anchors).all()
    pays = pays and sizes.sum() < _MOST_ROWS_A_COLUMN * size * (structure.n_blocks - 1)
    wanted = pays or size > MOST_SQUARE if config.thin is None else config.thin
    plan = SolverPlan(columns, size, bool(wanted and data.is_local and all(free)), 0)
    if size < width or not plan.has_floor:
        needed += 100.0 * width**2
    if not plan.thin:
        needed += _BYTES_PER_SQUARE_ENTRY * structure.n_blocks * float(size) ** 2
    elif structure.learns:
        spans = np.r_[np.minimum(sizes[structure.with_own_block], size), [size] * len(structure.groups)]
        ranks = np.minimum(spans, 2 * FIRST_RANK)
        needed += _BYTES_PER_THIN_ENTRY * (
            spans @ ranks + size * (4 * FIRST_RANK if plan.has_floor else size)
        )
        needed += 16.0 * (d if columns == "span" else size) * ranks.sum()  # the model's factors
        # The rows in the solver's coordinates and mapped, and the scatters of a proof.
        needed += 8.0 * size * (n + 4 * sizes.max()) + 16 * (spans @ spans + 3.0 * size**2)
    return replace(plan, needed_bytes=needed)
