"""All that decides a fit, beside its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._metric.metric import Metric
from .._preprocessing.scalers import ColumnTransform
from .._utils.arrays import Array
from .penalties import Penalties

if TYPE_CHECKING:
    from .._dask.connection import Connection


@dataclass(frozen=True)
class FitConfig:
    penalties: Penalties
    n_neighbors: int
    push_weight: float
    transform: type[ColumnTransform]
    cleans: bool  # whether far cells are clipped and copies merged
    n_components: int | None
    retarget: int
    tol: float
    max_iter: int
    max_anchors: int | None
    max_memory: int
    seed: int
    threads: int
    cluster: "Connection | None"
    copy_rows: bool  # if the caller could change them after the fit
    columns: Sequence[Any]  # what messages call the columns of X
    diagonal: int = 0  # rounds of weighing the columns, for which the rows must be in this process
    thin: bool | None = None  # the form of the factors in a checkpoint, which the fit then keeps


@dataclass(frozen=True)
class Start:
    """What a fit is given to go on from."""

    metric: Metric | None = None  # its Space stays
    frozen: bool = False  # and with this, so do its blocks
    components: Array | None = None  # for a single block: a map on the columns, of any size
    targets: Sequence[Array] | None = None  # a table for each column of y, which then stays
    n_old_rows: int = 0  # the first rows, which an earlier fit has seen
