"""What all the LMNN estimators share: solver settings, fitted figures, and cached maps."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from .._data.labels import Labelled
from .._fit.checkpoint import Checkpoint
from .._fit.loop import Outcome, Record, run_rounds
from .._fit.placement import Placement, placement
from .._fit.problem import Options, Problem
from .._model.metric import LinearMap, Metrics
from .._solver.solver import Settings
from .._system.arrays import Array
from .._system.runtime import serial_blas, thread_count

TOL = 0.2
MAX_ANCHORS = 40_000
MAX_MEMORY = 1 << 30


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_neighbors": [Interval(Integral, 1, 10_000, closed="both")],
        "scale": [StrOptions({"auto"}), None],
        "retarget": [Interval(Integral, 0, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
        "max_anchors": [Interval(Integral, 1, None, closed="left"), None],
        "max_memory": [Interval(Real, 1, None, closed="left")],
        "checkpoint": [str, os.PathLike, None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "callback": [callable, None],
        "random_state": ["random_state"],
    }

    _placement: Placement  # during a fit only

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update(
            (name, value) for name, value in arguments.items() if name not in ("self", "__class__")
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_metrics")

    def __getstate__(self) -> dict[str, Any]:
        """A client is a live connection, so a stored model has none."""
        state = super().__getstate__() | {"client": None}
        if isinstance(self.checkpoint, os.PathLike):
            state["checkpoint"] = os.fspath(self.checkpoint)
        return {name: value for name, value in state.items() if name not in ("_cache", "_placement")}

    def __sklearn_clone__(self) -> Any:
        """Clones share the client, which cannot be copied."""
        without_client = object.__new__(type(self))
        without_client.__dict__ = {**vars(self), "client": None}
        return BaseEstimator.__sklearn_clone__(without_client).set_params(client=self.client)

    @property
    def _n_features_out(self) -> int:
        return self._metrics.n_outputs

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit that fails or is interrupted leaves the model as it was."""
        self._validate_params()
        before = dict(self.__dict__)
        try:
            with serial_blas(), placement(self.client) as self._placement:
                yield
            del self._placement
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _options(self, n_features: int, push_weight: float, n_neighbors: int) -> Options:
        if self.n_components is not None and self.n_components > n_features:
            raise ValueError(
                f"n_components={self.n_components} is more than the {n_features} feature columns."
            )
        settings = Settings(
            float(push_weight),
            self.tol,
            self.max_iter,
            self.retarget,
            self.scale == "auto",
            self.n_components,
            thread_count(self.n_jobs),
        )
        # Without a random_state, fits are still repeatable.
        seed = 0 if self.random_state is None else check_random_state(self.random_state).randint(2**31 - 1)
        max_memory = int(min(self.max_memory, 2**60))
        return Options(settings, n_neighbors, self.max_anchors, max_memory, int(seed), self._placement.shards)

    def _open_checkpoint(self, data: Labelled, others: Sequence[Array] = ()) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        return Checkpoint(self.checkpoint, self.get_params(deep=False), data, others)

    def _set_metrics(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._cache: dict[Any, Any] = {}

    def _cached(self, key: Any, make: Callable[[], Any]) -> Any:
        cache = self.__dict__.setdefault("_cache", {})
        found = cache.get(key)
        if found is None:
            found = make()
            # Pooled references of many tasks would otherwise hold the data once for each.
            if sum(getattr(value, "nbytes", 0) for value in list(cache.values())) > 1 << 28:
                cache.clear()
            cache[key] = found
        return found

    def _linear_map(self, task: Any) -> LinearMap:
        return self._cached(("map", task), lambda: self._metrics.linear_map(task))

    def _solve(
        self,
        problem: Problem,
        validate: Callable[[Metrics], float] | None = None,
        warn: bool = True,
        checkpoint: Checkpoint | None = None,
    ) -> Outcome:
        def callback(record: Record, metrics: Metrics) -> Any:
            self._set_metrics(metrics)  # so that the callback can use the model as it now stands
            return self.callback(record)

        outcome = run_rounds(
            problem, bool(self.verbose), self.callback and callback, validate, warn, checkpoint
        )
        self._set_metrics(outcome.metrics)
        self.objective_, self.dual_gap_ = float(outcome.objective), float(outcome.gap)
        self.history_, self.n_iter_ = outcome.history, len(outcome.history)
        self.best_iteration_ = outcome.kept_round
        self.n_anchors_, self.sampled_ = problem.n_anchors, problem.sampled
        if checkpoint is not None:
            checkpoint.finish()
        return outcome
