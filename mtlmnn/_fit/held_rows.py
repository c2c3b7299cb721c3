"""The rows that the shards hold, in each of a problem's forms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.dataset import Dataset
from .._data.sparse_rows import SparseRows, as_dense
from .._knn.exact import centre_of, few_of
from .._metric.space import Space
from .._preprocessing.clipping import choose_cleaner
from .._preprocessing.missing_codes import Code
from .._preprocessing.sparse import sparse_column_scale
from .._solver.shards.local import column_deviations
from .._solver.shards.protocol import Prepare, Shards
from .._utils.arrays import Array
from .column_weights import diagonal_weights
from .config import FitConfig, Start
from .leading_range import leading_range, projected_rows, range_size
from .plan import SolverPlan, keeps_zeros
from .training_rows import TrainingRows
from .units import require_workable_spreads, span_of_rows


class Findings(NamedTuple):
    codes: list[Code]  # for missing values, which the fit goes without
    long_tailed: Array  # for each column


@dataclass(frozen=True)
class HeldRows:
    """`outer` leads from the data's columns to those of `X`, once that is prepared."""

    X: Any
    prepare: Prepare | None
    outer: Space
    inner: Callable[[Shards], Space]  # from there to the blocks' coordinates, before its size is set
    findings: Findings


def held_rows(
    data: Dataset,
    rows: TrainingRows,
    used: Array,
    extremes: Any,
    plan: SolverPlan,
    config: FitConfig,
    start: Start,
) -> HeldRows:
    """Sparse rows come without their `extremes`."""
    X: Any = data.X
    known, d = start.metric.space if start.metric else None, X.shape[1]
    kind = known.transform if known else config.transform
    learns_diagonal = config.diagonal and not known
    if sparse.issparse(X) and plan.columns in ("sparse", "range") and keeps_zeros(config, start):
        transform = known.transform if known else config.transform()
        space = known or Space(sparse_column_scale(X, used, transform), None, transform)
        return _on_scaled_columns(X, space, rows, Findings([], np.zeros(d, bool)), plan, config)
    if sparse.issparse(X):
        data = replace(data, X=(X := as_dense(X)))
        extremes = _kernels.survey_rows(_kernels.Rows(X), config.threads)[1]

    cleaner = choose_cleaner(data, used, extremes, kind, config.cleans)
    transform, profile = cleaner.transform, cleaner.profile
    require_workable_spreads(profile.spread, config)
    findings = Findings(list(cleaner.codes), profile.long_tailed)

    def column_scale(deviations: Callable[[], Array]) -> Array:
        if known:
            return known.column_scale
        scale = transform.column_scale(deviations(), profile)
        if not learns_diagonal:
            return scale
        return scale * diagonal_weights(data.X, rows.labels, cleaner, scale, config.diagonal, config.threads)

    if plan.columns == "dense" and not plan.has_floor:
        outer = Space(np.ones(d), None, transform)
        return HeldRows(
            X, cleaner, outer, lambda shards: known or Space(column_scale(shards.column_deviations)), findings
        )
    X = cleaner(X if rows.numbers is None else X[rows.numbers], rows.tasks)
    scale = column_scale(lambda: column_deviations(X, rows.tasks))
    if plan.columns != "span":
        return _on_scaled_columns(X, known or Space(scale, None, transform), rows, findings, plan, config)
    outer, inside = span_of_rows(X, scale, transform, config.n_components or 0)
    return HeldRows(inside, None, outer, lambda _: Space(np.ones(outer.size)), findings)


def _on_scaled_columns(
    X: Any, space: Space, rows: TrainingRows, findings: Findings, plan: SolverPlan, config: FitConfig
) -> HeldRows:
    """With so many columns the scale and any projection are applied at once, to need no d x d map."""
    scale, projection = space.column_scale, None
    if plan.columns == "range" and space.projection is None:
        size = range_size(rows.tasks, config.n_components, len(scale))
        space = replace(space, projection=leading_range(X, scale, rows.tasks, size, config.threads))
    if space.projection is not None:
        X, projection = projected_rows(X, space.projection * scale, config.threads), np.eye(space.size)
    elif sparse.issparse(X):
        X = SparseRows((X.data * scale[X.indices], X.indices, X.indptr), X.shape)
    elif np.ptp(scale):
        X = (X - centre_of(few_of(X))) * scale
    else:
        return HeldRows(
            X, None, replace(space, column_scale=np.ones(len(scale))), lambda _: Space(scale), findings
        )
    return HeldRows(X, None, space, lambda _: Space(np.ones(space.size), projection), findings)
