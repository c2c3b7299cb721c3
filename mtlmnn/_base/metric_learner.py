"""What all the LMNN estimators share: their settings as a FitConfig, and the call of `fit`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from .._dask.placement import Placement, call_on_rows, placement
from .._data.columns import encoder_of
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.reading import read_rows
from .._data.row_weights import require_known_classes, with_class_weights
from .._fit.checkpoint import Checkpoint
from .._fit.config import FitConfig, Penalties, Start
from .._fit.fit import fit
from .._fit.monitors import Callback, Checkpointing, ConvergenceCheck, EarlyStopping, ProgressBar, Record
from .._metric.metric import Metric
from .._model.fitted import FittedModel
from .._preprocessing.scalers import TRANSFORMS
from .._utils.arrays import Array
from .._utils.runtime import serial_blas, thread_count
from .base import Estimator, snapshot
from .docstrings import documented

# The defaults of `tol`, `max_anchors` and `max_memory`. docs/tuning.md gives the reason for the first.
TOL = 0.2
MAX_ANCHORS = 40_000
MAX_MEMORY = 1 << 30


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """The base class of `LMNN` and of the multi-task estimators."""

    _model_type = FittedModel
    _model: FittedModel
    _transforms: ClassVar = TRANSFORMS

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_neighbors": [Interval(Integral, 1, 10_000, closed="both")],
        "scale": [StrOptions(set(TRANSFORMS) - {None}), None],
        "class_weight": [StrOptions({"balanced"}), Mapping, None],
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A client is a live connection, so a stored model has none."""
        state = super().__getstate__() | {"client": None}
        if isinstance(self.checkpoint, os.PathLike):
            state["checkpoint"] = os.fspath(self.checkpoint)
        return state

    def __sklearn_clone__(self) -> Any:
        """Clones share the client, which cannot be copied."""
        without_client = object.__new__(type(self))
        without_client.__dict__ = {**vars(self), "client": None}
        return BaseEstimator.__sklearn_clone__(without_client).set_params(client=self.client)

    @property
    def _n_features_out(self) -> int:
        return self._model.metric.n_outputs

    def _attributes(self, model: FittedModel) -> dict[str, Any]:
        labels = model.labels
        targets = [labels.in_original_places(labels.original_rows(table), -1) for table in model.targets]
        return {
            **{f"{name}_": value for name, value in vars(model.report).items()},
            "scale_": model.metric.space.scale_choice,
            "n_iter_": len(model.report.history),
            "target_neighbors_": targets if labels.multi_label else targets[0],
        }

    @contextmanager
    def _placed_fit(self) -> Iterator[Placement]:
        """As `_fitting`, with serial BLAS. Yields where the rows are read: here, or on a cluster."""
        with self._fitting(), serial_blas(), placement(self.client) as place:
            yield place

    def _weighted(self, data: Dataset) -> Dataset:
        return replace(data, labels=with_class_weights(data.labels, self.class_weight))

    def _checked_and_weighted(self, data: Dataset) -> Dataset:
        """Return the data with its class weights, after checking that no class is missing."""
        data.require_classes()
        require_known_classes(data.labels, self.class_weight)
        return self._weighted(data)

    @documented
    def transform_columns(self, X: Any) -> Array:
        """Give the columns that the learned map applies to.

        Returns
        -------
        array of shape (n_samples, n_features)
            Those of X without any task column, encoded as numbers, and transformed as `scale` says.
        """
        return call_on_rows(snapshot(self), "_transform_columns_here", {"X": X})[0]

    def _transform_columns_here(self, X: Any) -> Array:
        return np.array(self._model.metric.space.transform.apply(read_rows(self, X, None, reset=False)[0]))

    def _fit_config(
        self, data: Dataset, place: Placement, penalties: Penalties, settings: Mapping[str, Any]
    ) -> FitConfig:
        """Return the configuration of a fit. `settings` holds the parameters that subclasses work out."""
        if self.n_components is not None and self.n_components > data.X.shape[1]:
            raise ValueError(
                f"n_components={self.n_components} is more than the {data.X.shape[1]} feature columns."
            )
        # Without a random_state, fits are still repeatable.
        seed = 0 if self.random_state is None else check_random_state(self.random_state).randint(2**31 - 1)
        encoder = encoder_of(self)
        return FitConfig(
            penalties=penalties,
            n_neighbors=settings["n_neighbors"],
            push_weight=float(settings["push_weight"]),
            transform=self._transforms[settings["scale"]],
            # The paper's problem, which has neither, clips nothing and takes equal rows as targets.
            cleans=self.scale is not None or bool(self.retarget),
            n_components=self.n_components,
            retarget=self.retarget,
            tol=self.tol,
            max_iter=self.max_iter,
            max_anchors=self.max_anchors,
            max_memory=int(min(self.max_memory, 2**60)),  # it may be inf
            seed=int(seed),
            threads=thread_count(self.n_jobs),
            cluster=place.connection,
            copy_rows=settings.get("copy_X", False),
            columns=encoder.encoded_names,
            bundles=encoder.bundle_widths,
            diagonal=settings.get("diagonal", 0),
        )

    def _open_checkpoint(
        self, data: Dataset, config: FitConfig, others: Sequence[Array] = ()
    ) -> tuple[Checkpoint | None, FitConfig]:
        """Return the checkpoint, if one is wanted, and the configuration with which its fit goes on."""
        if self.checkpoint is None:
            return None, config
        is_table = hasattr(self, "feature_names_in_")
        checkpoint = Checkpoint(self.checkpoint, self.get_params(deep=False), data, others, is_table)
        return checkpoint, checkpoint.continued(config)

    def _to_keep(self, model: FittedModel) -> FittedModel:
        """Return as much of a fit's result as the estimator stores."""
        return model.without_unused_rows()

    def _with_rules(self, model: FittedModel) -> FittedModel:
        """Return the model with whatever a classifier fits once the metric is known."""
        return model

    def _learn(
        self,
        data: Dataset,
        config: FitConfig,
        start: Start,
        complete: Callable[[FittedModel], FittedModel] = lambda model: model,
        *,
        checkpoint: Checkpoint | None = None,
        train: Labels | None = None,
        validate: Callable[[Metric], float] | None = None,
        bar: ProgressBar | None = None,
    ) -> None:
        """Fit the metric, and adopt the model.

        `complete` adds to the model what only the calling method knows. For early stopping, the fit learns
        from the labels in `train`, and `validate` scores each round's metric. `bar` is that of a search
        before this fit.
        """

        def callback(record: Record, model: FittedModel) -> Any:
            # The callback can use the estimator as it now stands.
            self._adopt(complete(self._to_keep(model)))
            return self.callback(record)

        with ProgressBar(True) if self.verbose and bar is None else nullcontext(bar) as shown_bar:
            monitors = [
                EarlyStopping(validate) if validate else None,
                Checkpointing(checkpoint) if checkpoint else None,
                shown_bar,
                None if self.callback is None else Callback(callback),
                ConvergenceCheck(),
            ]
            model = fit(data, config, start, list(filter(None, monitors)), train)
        self._adopt(self._with_rules(complete(self._to_keep(model))))
        if checkpoint:
            checkpoint.finish()
