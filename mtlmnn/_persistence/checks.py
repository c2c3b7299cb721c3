"""Check that the parts of a loaded model fit together, before a kernel trusts their sizes."""

from typing import Any

import numpy as np

from .._base.base import check_parameters, fitted_model
from .._data.columns import task_position
from .._data.encoder import Encoder
from .._data.labels import Labels, Vocabulary
from .._data.sparse_rows import SparseRows
from .._metric.metric import Metric
from .._model.fitted import FittedModel
from .._model.idealized import IdealizedModel
from .._model.linear import LinearModel
from .._pipeline import TableModel
from .._regression.model import RegressionModel
from .._rules.borrowing import N_SIZE_CLASSES


def check_model(whole: TableModel) -> None:
    """Raise ValueError unless all sizes, codes and numbers of a loaded model are consistent."""
    estimator, columns, preparation = whole.estimator, whole.columns, whole.preparation
    check_parameters(estimator)
    width = estimator.n_features_in_
    _require(len(getattr(estimator, "feature_names_in_", range(width))) == width, "the column names")
    if columns is not None:
        _require(set(columns.features + columns.labels) <= set(columns.names), "the table")
    if preparation is not None:
        _require(len(preparation.get_feature_names_out()) == width, "the prepared columns")
        count = _check_encoder(preparation.encoder_)
        for learned in (preparation.means_, preparation.scales_):
            _require(learned is None or _is_matrix(learned[None], 1, count), "the prepared columns")
    model, d = fitted_model(estimator), width - (task_position(estimator) is not None)
    if encoder := vars(estimator).get("_encoder"):
        _require(len(encoder.names) == d, "the encoder")
        _check_encoder(encoder)
        d = len(encoder.sources)
    if isinstance(model, IdealizedModel):
        _check_idealized(model, d, estimator.kernel == "precomputed")
    elif isinstance(model, LinearModel):
        _check_linear(model, d)
    elif isinstance(model, RegressionModel):
        _check_regression(model, d)
    else:
        _check_fitted(model, d, needs_rows=hasattr(estimator, "predict"))


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} and the rest of the model do not agree")


def _is_matrix(array: np.ndarray, rows: int | None, columns: int | None) -> bool:
    """Whether `array` is finite and has this shape, in which None stands for any size."""
    height, width = array.shape
    array = array.data if isinstance(array, SparseRows) else array
    fits = array.dtype in (np.float32, np.float64) and rows in (None, height) and columns in (None, width)
    return bool(fits and (array.size == 0 or np.isfinite([array.min(), array.max()]).all()))


def _are_codes(array: np.ndarray, least: int, count: int) -> bool:
    """Whether `array` holds integers from `least` up to, but not including, `count`."""
    return array.dtype.kind == "i" and (array.size == 0 or least <= array.min() <= array.max() < count)


def _check_encoder(encoder: Encoder) -> int:
    """Check an encoder, and return the number of its scalars."""
    count = len(encoder.names) - len(encoder.bundles)
    _require(encoder.typed.keys() <= set(range(len(encoder.names))), "the encoder")
    _require(encoder.fills is None or _is_matrix(encoder.fills[None], 1, count), "the encoder")
    _require(encoder.flagged.ndim == 1 and _are_codes(encoder.flagged, 0, count), "the encoder")
    _require(all(column.is_valid() for column in encoder.typed.values()), "the encoder")
    return count


def _check_idealized(model: IdealizedModel, d: int, precomputed: bool) -> None:
    axes, landmarks = model.feature_map.axes, model.feature_map.landmarks
    _require(_is_matrix(axes, len(model.eigenvalues), d if landmarks is None else len(landmarks)), "the axes")
    _require(type(model.n_components) is int and model.n_components > 0, "the number of components")
    if landmarks is not None:
        _require(
            _are_codes(landmarks, 0, d) if precomputed else _is_matrix(landmarks, None, d), "the landmarks"
        )


def _check_linear(model: LinearModel, d: int) -> None:
    _check_names(model.labels)
    _require(all(classes.ndim == 1 for classes in model.task_classes), "the classes")
    shape = (len(model.labels.tasks), *model.all_classes.shape, d)
    weights = (model.task_coef, model.shared_coef, model.task_intercept, model.shared_intercept)
    _require([array.shape for array in weights] == [shape, shape[1:], shape[:2], shape[1:2]], "the weights")


def _check_rows(batches: tuple[np.ndarray, ...], groups: np.ndarray | None, n: int, d: int) -> None:
    whole = sum(map(len, batches)) == n > 0 and all(_is_matrix(batch, None, d) for batch in batches)
    _require(whole, "the reference rows")
    if groups is not None:
        _require(groups.ndim == 1 and len(groups) <= n and groups.dtype.kind == "i", "the groups")


def _check_regression(model: RegressionModel, d: int) -> None:
    posterior, train, n = model.posterior, model.posterior.train, model.labels.n_rows
    _check_labels(train.labels)
    _check_rows(train.stored.batches, train.group_codes, n, d)
    _check_metric(Metric.of_columns(posterior.column_map.space), d)
    _require(min(*posterior.kernel, model.spreads[None], *model.spreads.values()) > 0, "the kernel")
    m, n_knots = len(posterior.landmarks.rows), len(model.warp.targets)
    vectors = [(train.y, n), (posterior.column_map.centre, d), (posterior.values, m), (posterior.unseen, m)]
    vectors += [(knots, n_knots) for knots in vars(model.warp).values()]
    for block in (posterior.landmarks, *posterior.blocks):
        _require(len(block.rows) and _are_codes(block.rows, 0, n), "the blocks")
        size, is_own = len(block.rows), block is not posterior.landmarks
        vectors += [(block.noise_factors, size), (block.coefficients, size + m * is_own)]
        vectors.append((block.centre, d * is_own))
    _require(all(_is_matrix(vector[None], 1, size) for vector, size in vectors), "the coefficients")
    _check_novelty(model, d)


def _check_fitted(model: FittedModel, d: int, needs_rows: bool) -> None:
    _check_metric(model.metric, d)
    _check_labels(model.labels)
    _require(len(model.targets) == len(model.labels.classes), "the targets")
    n = model.labels.n_rows
    for table in model.targets if n else ():
        _require(
            table.ndim == 2 and len(table) == n and table.size and _are_codes(table, -1, n), "the targets"
        )
    if model.rows or needs_rows:
        _check_rows(model.rows.batches if model.rows else (), model.groups, n, d)
    for space in model.scalings.values():
        _check_metric(Metric.of_columns(space), d)
        _require(space.projection is None, "the projection")
    if plan := model.borrowing:
        _require(plan.keys() == {"is_learned", "short", "transfer", "peers"}, "the borrowing")
        _require(_is_matrix(plan["peers"], 2, N_SIZE_CLASSES), "the borrowing")
        _require(isinstance(plan["short"], list), "the borrowing")
    for key, state in model.rule_states.items():
        _require(state.is_valid(key, model.index.labels), "the kernel machines")
    _check_novelty(model, d)


def _check_novelty(model: FittedModel | RegressionModel, d: int) -> None:
    what, folds = "the calibration folds", model.novelty.folds
    for fold in folds:
        labels = model.index.reference.fitted.labels
        _check_metric(fold.metric, d)
        _require(fold.rows.shape == fold.tasks.shape == (len(fold.rows),) != (0,), what)
        _require(
            _are_codes(fold.rows, 0, labels.n_rows) and _are_codes(fold.tasks, 0, len(labels.tasks)), what
        )
        _require(labels.sizes[fold.tasks].min() > 0, what)
    for tasks, *distances in model.novelty.held_out.values():
        _require(tasks.shape == (sum(map(len, distances)),) and len(distances) == len(folds), what)
        _require(all(_is_matrix(table, None, 2) for table in distances), what)


def _check_metric(metric: Metric, d: int) -> None:
    space = metric.space
    _require(d > 0 and _is_matrix(space.column_scale[None], 1, d), "the column scales")
    bundles = space.transform.bundles
    _require(bundles is None or (_are_codes(bundles, 1, d + 1) and bundles.sum() <= d), "the bundles")
    _require(space.transform.apply(np.zeros((1, d))).shape == (1, d), "the column transform")
    _require(space.projection is None or _is_matrix(space.projection, None, d), "the projection")
    _require(
        metric.span is None or (space.projection is None and _is_matrix(metric.span, d, None)), "the span"
    )
    _require(all(_is_matrix(row[None], 1, d) for row in (metric.centres or {}).values()), "the centres")
    _require(type(metric.outside) is float and 0 < metric.outside < np.inf, "the span")
    factors = [
        metric.shared,
        *metric.task_factors.values(),
        *(group.factor for group in metric.groups.values()),
    ]
    _require(
        space.size > 0 and all(_is_matrix(factor, space.size, None) for factor in factors), "the factors"
    )


def _check_names(labels: Vocabulary) -> None:
    _require(labels.tasks.ndim == 1 and len(set(labels.task_keys)) == len(labels.tasks) > 0, "the tasks")
    _require(len(labels.classes) == (len(labels.tasks) if labels.multi_label else 1), "the classes")
    _require(all(classes.ndim == 1 for classes in labels.classes), "the classes")


def _check_labels(labels: Labels) -> None:
    _check_names(labels)
    start, rows = labels.task_start, labels.rows
    _require(start.shape == (len(labels.tasks) + 1,) and start.dtype.kind == "i", "the tasks")
    _require(start[0] == 0 and labels.sizes.min() >= 0, "the tasks")
    _require(rows.shape == labels.codes.shape == (start[-1],), "the labels")
    _require(
        type(labels.n_rows) is int and rows.dtype == np.intp and _are_codes(rows, 0, labels.n_rows),
        "the labels",
    )
    _require(((np.diff(rows) > 0) | (np.diff(labels.task_of_entry) > 0)).all(), "the labels")
    if (origins := labels.origins) is not None:
        fits = origins.shape == (labels.n_rows + 1,) and origins.dtype.kind == "i"
        _require(fits and (np.diff(origins, prepend=-1) > 0).all(), "the rows' origins")
    _require(labels.n_fitted is None or 0 <= labels.n_fitted < labels.n_rows, "the added tasks")
    for weights in (labels.sample_weights, labels.class_weights):
        if weights is not None:
            fits = weights.dtype == np.float64 and _is_matrix(weights[None], 1, len(rows))
            _require(fits and weights.min(initial=0) == 0, "the weights")
    _require(len(labels.without_zero_weights.rows) or not len(rows), "the weights")
    for column, classes in enumerate(labels.classes):
        _require(_are_codes(labels.codes[labels.entries_in(column)], 0, len(classes)), "the labels")
