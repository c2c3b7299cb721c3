"""Check that the parts of a loaded model fit together, before a kernel trusts their sizes."""

from typing import Any

import numpy as np

from .._data.labels import Labelled
from .._estimator.metric_learner import MetricLearner
from .._idealized import IdealizedKernel
from .._learner import MultiTaskLMNN
from .._model.metric import Metrics
from .._svc import MultiTaskSVC
from .table_model import TableModel


def check_model(model: TableModel) -> None:
    estimator = model.estimator
    estimator._validate_params()
    width = estimator.n_features_in_
    _require(len(getattr(estimator, "feature_names_in_", range(width))) == width, "the column names")
    if model.columns is not None:
        _require(set(model.columns.features + model.columns.labels) <= set(model.columns.names), "the table")
    if model.preparation is not None:
        _require(len(model.preparation.get_feature_names_out()) == width, "the prepared columns")
        count = len(model.preparation.number_columns_)
        for learned in (model.preparation.medians_, model.preparation.means_, model.preparation.scales_):
            _require(learned is None or _is_matrix(learned[None], 1, count), "the prepared columns")
    if hasattr(estimator, "tasks_"):
        classes = estimator.classes_ if model.has_several_labels else [estimator.classes_]
        _require(all(own.ndim == 1 for own in [*classes, *estimator.task_classes_.values()]), "the classes")
        _require(model.tasks == list(estimator.task_classes_), "the tasks")
    d = width - (model.task_position is not None)
    if isinstance(estimator, IdealizedKernel):
        _check_kernel(estimator, d)
    if isinstance(estimator, MultiTaskSVC):
        shape = (len(model.tasks), *estimator.labels_.shape, d)
        weights = (
            estimator.task_coef_,
            estimator.shared_coef_,
            estimator.task_intercept_,
            estimator.shared_intercept_,
        )
        _require([own.shape for own in weights] == [shape, shape[1:], shape[:2], shape[1:2]], "the weights")
    if isinstance(estimator, MetricLearner):
        _check_metrics(estimator._metrics, d)
        if isinstance(estimator, MultiTaskLMNN):
            _require(len(estimator._parts) > 0, "the reference rows")
            for part in estimator._parts:
                # A learner that was fitted on a cluster keeps the rows' labels, but none of their columns.
                _check_rows(part, 0 if part.X.shape[1:] == (0,) and type(estimator) is MultiTaskLMNN else d)
                _require(set(part.tasks.tolist()) <= set(model.tasks), "the tasks")


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} and the rest of the model do not agree")


def _is_matrix(array: np.ndarray, rows: int | None, columns: int | None) -> bool:
    """Whether `array` is finite and has this shape, in which None stands for any size."""
    height, width = array.shape
    fits = array.dtype in (np.float32, np.float64) and rows in (None, height) and columns in (None, width)
    return bool(fits and (array.size == 0 or np.isfinite([array.min(), array.max()]).all()))


def _are_codes(array: np.ndarray, least: int, count: int) -> bool:
    return array.dtype.kind == "i" and (array.size == 0 or least <= array.min() <= array.max() < count)


def _check_metrics(metrics: Metrics, d: int) -> None:
    _require(d > 0 and _is_matrix(metrics.column_scale[None], 1, d), "the column scales")
    _require(metrics.projection is None or _is_matrix(metrics.projection, None, d), "the projection")
    _require(metrics.span is None or _is_matrix(metrics.span, d, None), "the span")
    size = d if metrics.projection is None else len(metrics.projection)
    factors = [metrics.shared, *metrics.task_factors.values(), *metrics.group_factors.values()]
    _require(size > 0 and all(_is_matrix(factor, size, None) for factor in factors), "the factors")
    _require(metrics.group_factors.keys() <= metrics.group_members.keys(), "the groups")


def _check_kernel(model: IdealizedKernel, d: int) -> None:
    axes, landmarks = model._map.axes, model._map.landmarks
    _require(
        _is_matrix(axes, len(model._eigenvalues), d if landmarks is None else len(landmarks)), "the axes"
    )
    _require(type(model._n_features_out) is int and model._n_features_out > 0, "the number of components")
    if landmarks is not None:
        fits = (
            _are_codes(landmarks, 0, d) if model.kernel == "precomputed" else _is_matrix(landmarks, None, d)
        )
        _require(fits, "the landmarks")


def _check_rows(part: Labelled, d: int) -> None:
    n = len(part.X)
    _require(_is_matrix(part.X, n, d), "the reference rows")
    _require(part.labels.shape == (n, len(part.tasks) if part.multi_label else 1), "the labels")
    for codes, classes in zip(part.labels.T, part.classes, strict=True):
        _require(classes.ndim == 1 and _are_codes(codes, -1, len(classes)), "the labels")
    if part.task_of_row is not None:
        _require(
            part.task_of_row.shape == (n,) and _are_codes(part.task_of_row, 0, len(part.tasks)), "the tasks"
        )
