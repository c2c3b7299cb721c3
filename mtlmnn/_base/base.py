"""The base class of every estimator: its parameters, one fitted model, and the attributes that show it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._data.encoder import Encoder
from . import migrations

# Of model files and pickles alike.
FORMAT_VERSION = 3

AnyEstimator = TypeVar("AnyEstimator")


class Estimator(BaseEstimator):
    """An estimator whose whole fitted state is one immutable object, `_model`, of the class `_model_type`.

    A fit runs inside `_fitting`, and ends with `_adopt`. Any other method reads the estimator once, through
    `snapshot` or `fitted_model`, so that it is safe beside a fit on another thread.
    """

    _model_type: ClassVar[Any]
    _model: Any
    # What the command line knows of the table that a model was fitted on, in plain values.
    _table: dict[str, Any] | None = None

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Set an attribute for each of the `locals()` of `__init__`."""
        self.__dict__.update(
            (name, value) for name, value in arguments.items() if name not in ("self", "__class__")
        )

    def _attributes(self, model: Any) -> dict[str, Any]:
        """Return the public fitted attributes. They only show the model: answers never come from them."""
        raise NotImplementedError

    def _adopt(self, model: Any) -> None:
        """Swap the model in, with its attributes, in one step."""
        self.__dict__.update(self._attributes(model) | {"_model": model})
        self.__dict__.pop("_before_fit", None)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the parameters, and put the estimator back as it was if the fit fails or is interrupted.

        A fit records the columns of X long before it has a model for them. Until it adopts one, other threads
        therefore see the estimator as it was.
        """
        self._validate_params()
        self._before_fit = before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __getstate__(self) -> dict[str, Any]:
        """The model goes as plain values, so that a pickle names no class but the estimator's own."""
        state = BaseEstimator.__getstate__(_copy(self)) | {"_format_version": FORMAT_VERSION}
        if (model := state.get("_model")) is None:
            return state
        if state.get("_encoder"):
            state["_encoder"] = state["_encoder"].to_state()
        shown = self._attributes(model)
        return {name: value for name, value in state.items() if name not in shown} | {
            "_model": model.to_state()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version, model = state.pop("_format_version", 1), None
        if version > FORMAT_VERSION:
            raise ValueError(f"This {type(self).__name__} was stored by a later release: upgrade mtlmnn.")
        if version == 1:
            state, model = migrations.upgrade_format_1(state)
        elif "_model" in state:
            model = self._model_type.from_state(state.pop("_model"))
        if state.get("_encoder"):
            state["_encoder"] = Encoder.from_state(state["_encoder"])
        if version == 2:
            state = migrations.upgrade_format_2(state)
        # A parameter that is newer than the state takes its default.
        our_class = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("mtlmnn."))
        defaults = {
            name: parameter.default for name, parameter in inspect.signature(our_class).parameters.items()
        }
        self.__dict__.update(defaults | state)
        if model is not None:
            self._adopt(model)


def _copy(estimator: AnyEstimator) -> AnyEstimator:
    state, copy = vars(estimator).copy(), object.__new__(type(estimator))
    copy.__dict__ = state.get("_before_fit", state)
    return copy


def snapshot(estimator: AnyEstimator) -> AnyEstimator:
    """Return a shallow copy of a fitted estimator, which no later fit or update can change."""
    copy: Any = _copy(estimator)
    if not copy.__sklearn_is_fitted__():  # scikit-learn's check is slow beside the answer for one row
        check_is_fitted(copy)
    return copy


# These are all that pictures, files and the command line may know of an estimator, beside its public names.


def fitted_model(estimator: Estimator) -> Any:
    """Return the estimator's model, or raise NotFittedError."""
    return snapshot(estimator)._model


def check_parameters(estimator: Estimator) -> None:
    """Raise the error that `fit` would raise for a parameter of the wrong type or range."""
    estimator._validate_params()


def calibrate_familiarity(estimator: Any) -> None:
    """Have the model work out all that `score_samples` needs, if the estimator has that method."""
    if hasattr(estimator, "score_samples"):
        labels, stored = estimator._model.labels, estimator._model.index.reference.rows
        has_new_tasks = estimator.unseen_task == "shared" and not labels.multi_label
        for task in [int(labels.task_of_entry[labels.rows.argmin()]), *[None] * has_new_tasks]:
            estimator._familiarity(stored.take(np.zeros(1, np.intp)), [(task, np.zeros(1, np.intp))])


def recorded_table(estimator: Any) -> dict[str, Any] | None:
    """Return what `record_table` was given, or None."""
    return estimator._table if isinstance(estimator, Estimator) else None


def record_table(estimator: Estimator, table: dict[str, Any]) -> None:
    """Keep the description of the command line's training table with the estimator."""
    estimator._table = table
