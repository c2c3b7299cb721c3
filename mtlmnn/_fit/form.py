"""Which form a problem takes, and whether it fits the memory. Both follow from sizes alone."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from .._data.dataset import Dataset
from .._solver.thin.growth import FIRST_RANK, MOST_ENTRIES
from .._solver.thin.solver import MOST_SQUARE
from .._system.memory import physical_memory, require_memory
from .config import FitConfig, Start
from .leading_range import range_size
from .training_rows import TrainingRows

# For each entry of a factor: the L-BFGS history, and some ten or twenty float64 arrays.
_BYTES_PER_SQUARE_ENTRY, _BYTES_PER_THIN_ENTRY = 220, 150
# Narrower blocks cost too little to be worth thinning.
_LEAST_THIN = 96
_MOST_ROWS_A_COLUMN = 10
# Past this, `n_components` does not look at a d x d scatter.
_MOST_SCATTERED = 4096
_ADVISED_COMPONENTS = (256, 64, 16, 4, 1)


@dataclass(frozen=True)
class Form:
    # What the solver gets: X's columns, dense or as sparse as they are, the span of few rows, or a leading range.
    columns: Literal["dense", "sparse", "span", "range"]
    size: int  # of the shared block
    thin: bool
    needed_bytes: float

    @property
    def has_floor(self) -> bool:
        return self.thin and (self.size > MOST_SQUARE or self.columns == "sparse")


def choose_form(data: Dataset, rows: TrainingRows, n_used: int, config: FitConfig, start: Start) -> Form:
    """Refuses one that cannot fit, with settings under which it would."""
    form = _form(data, rows, n_used, config, start)
    if form.needed_bytes > physical_memory():
        n_blocks, d = rows.roster.n_blocks, data.X.shape[1]
        what = f"Learning {n_blocks} metric{'s' * (n_blocks > 1)} on {d} columns"
        require_memory(form.needed_bytes, what, _advice(data, rows, n_used, config, start))
    return form


def _advice(data: Dataset, rows: TrainingRows, n_used: int, config: FitConfig, start: Start) -> str:
    def fits(rows: TrainingRows, config: FitConfig) -> bool:
        return _form(data, rows, n_used, config, start).needed_bytes <= physical_memory() / 2

    remedies, most = [], config.n_components or data.X.shape[1]
    counts = [] if start.metric else [count for count in _ADVISED_COMPONENTS if count < most]
    if count := next((own for own in counts if fits(rows, replace(config, n_components=own))), None):
        remedies.append(f"set n_components={count}")
    if rows.roster.n_blocks > 1 and fits(
        replace(rows, roster=replace(rows.roster, groups={}, with_own_block=[])), config
    ):
        remedies.append("set gamma=inf to learn the shared metric alone")
    advice = ", or ".join(remedies) or "reduce the columns first, as TruncatedSVD does"
    return advice[0].upper() + advice[1:]


def _form(data: Dataset, rows: TrainingRows, n_used: int, config: FitConfig, start: Start) -> Form:
    roster, (n, d), earlier = rows.roster, data.X.shape, start.metric
    sizes = np.array([len(task.rows) for task in rows.tasks], float)
    free = roster.weights_of_blocks(config.weights)[1 + len(roster.groups) if start.frozen else 0 :]
    may_be_thin = (
        data.is_local and all(free) and (config.thin or (config.thin is None and not config.on_cluster))
    )
    is_sparse = sparse.issparse(data.X)
    as_given = config.transform.is_linear and not (config.diagonal and earlier is None)
    if earlier is not None:
        as_given = earlier.space.transform.is_linear and not (start.frozen and earlier.has_span)
    reduced = config.n_components is not None and (config.n_components < d or earlier is not None)
    reduced = reduced and (earlier is None or earlier.space.projection is not None)

    columns: Literal["dense", "sparse", "span", "range"] = "dense"
    width, needed = d, 8.0 * n * d * is_sparse
    if is_sparse and as_given and may_be_thin and not reduced:
        columns, needed = "sparse", 0
    elif (
        reduced
        and data.is_local
        and config.thin is not False
        and ((is_sparse and as_given) or min(d, n_used) > _MOST_SCATTERED)
    ):
        assert config.n_components is not None
        columns, width = "range", range_size(config.n_components, d)
        needed = needed * (not as_given) + 32.0 * width * (n + d)
    elif d > n_used and data.is_local and (earlier is None or earlier.space.projection is None):
        columns, width, needed = "span", n_used, needed + 32.0 * n_used * d

    size = min(width, config.n_components or width)
    # Thin factors map all of a task's rows in every step, where square ones take only those that pairs touch.
    pays = size >= _LEAST_THIN and (sizes <= 4 * roster.n_anchors).all()
    pays = pays and sizes.sum() < _MOST_ROWS_A_COLUMN * size * (roster.n_blocks - 1)
    thin = bool(may_be_thin and (columns == "sparse" or size > MOST_SQUARE or pays or config.thin))
    form = Form(columns, size, thin, 0)
    if size < width or not form.has_floor:
        needed += 100.0 * width**2
    if not thin:
        return replace(
            form, needed_bytes=needed + _BYTES_PER_SQUARE_ENTRY * roster.n_blocks * float(size) ** 2
        )
    if not roster.learns:
        return replace(form, needed_bytes=needed)
    spans = np.r_[np.minimum(sizes[roster.with_own_block], size), [size] * len(roster.groups)]
    ranks = np.minimum(spans, 2 * FIRST_RANK)
    needed += _BYTES_PER_THIN_ENTRY * (
        spans @ ranks + (max(MOST_ENTRIES, size * FIRST_RANK) if form.has_floor else size**2)
    )
    needed += 16.0 * d * math.fsum(ranks)  # the model's factors
    if columns != "sparse":  # the rows in the solver's coordinates and mapped, and the scatters of a proof
        needed += 8.0 * size * (n + 4 * sizes.max()) + 16 * (spans @ spans + 3.0 * size**2)
    return replace(form, needed_bytes=needed)
