"""Every estimator's shell: parameters, one fitted model, and the attributes that show it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from . import migrations

# Of model files and pickles alike.
FORMAT_VERSION = 2


class Estimator(BaseEstimator):
    _model_type: ClassVar[Any]
    _model: Any
    # What the command line knows of the table that a model was fitted on, in plain values.
    _table: dict[str, Any] | None = None

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update(
            (name, value) for name, value in arguments.items() if name not in ("self", "__class__")
        )

    def _attributes(self, model: Any) -> dict[str, Any]:
        """The public fitted attributes. They only show the model: answers never come from them."""
        raise NotImplementedError

    def _adopt(self, model: Any) -> None:
        self.__dict__.update(self._attributes(model), _model=model)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit that fails or is interrupted leaves the estimator as it was.

        Before it adopts its model, a fit has recorded the columns of X, and shown each round to a callback.
        """
        self._validate_params()
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __getstate__(self) -> dict[str, Any]:
        """The model goes as plain values, so that a pickle names no class but the estimator's own."""
        state = super().__getstate__() | {"_format_version": FORMAT_VERSION}
        if not hasattr(self, "_model"):
            return state
        shown = self._attributes(self._model)
        return {name: own for name, own in state.items() if name not in shown} | {
            "_model": self._model.to_state()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version, model = state.pop("_format_version", 1), None
        if version > FORMAT_VERSION:
            raise ValueError(f"This {type(self).__name__} was stored by a later release: upgrade mtlmnn.")
        if version == 1:
            state, model = migrations.upgraded(state)
        elif "_model" in state:
            model = self._model_type.from_state(state.pop("_model"))
        # A parameter that is newer than the state takes its default.
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("mtlmnn."))
        defaults = {name: own.default for name, own in inspect.signature(ours).parameters.items()}
        self.__dict__.update(defaults | state)
        if model is not None:
            self._adopt(model)


# These are all that pictures, files and the command line may know of an estimator, beside its public names.


def fitted_model(estimator: Estimator) -> Any:
    check_is_fitted(estimator)
    return estimator._model


def check_parameters(estimator: Estimator) -> None:
    estimator._validate_params()


def recorded_table(estimator: Any) -> dict[str, Any] | None:
    return estimator._table if isinstance(estimator, Estimator) else None


def record_table(estimator: Estimator, table: dict[str, Any]) -> None:
    estimator._table = table
