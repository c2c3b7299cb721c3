"""The classifier that chooses its own settings on validation rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

from sklearn.utils._param_validation import Interval

from ._classifier import MultiTaskLMNNClassifier
from ._data.dataset import Dataset
from ._data.splits import folds
from ._estimator.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL
from ._fit.checkpoint import Checkpoint
from ._fit.config import FitConfig, Start
from ._fit.placement import Placement
from ._fit.tuning import tune
from ._fit.validation import Validation
from ._fit.weights import Weights, read_weights
from ._model.fitted import FittedModel, Tuning
from ._model.rules import RULES, Rule
from ._system.archive import StrPath


class MultiTaskLMNNClassifierCV(MultiTaskLMNNClassifier):
    """The classifier, choosing its weights, stopping round, `n_voters` and `decision` by validation.

    It walks the grid of weights, each fit going on from the last. It then follows a fresh fit with the best
    weights round by round, and refits on all rows. `best_params_` can be passed to `MultiTaskLMNNClassifier`.

    Parameters
    ----------
    gamma0s, gammas : sequences of float
        The weights to try.
    cv : int, splitter, iterable of (train, test) rows, or None
        An int gives folds within each task and class, or of whole `groups` if `fit` gets them. None uses
        as many of five such folds as it takes to validate on 750 rows.
    scoring : str, callable or None
        A scikit-learn scorer; accuracy if None.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = MultiTaskLMNNClassifierCV(cv=2).fit(*load_iris(return_X_y=True))
    >>> sorted(model.best_params_)
    ['decision', 'gamma', 'gamma0', 'max_iter', 'n_voters']
    """

    __metadata_request__fit: ClassVar = {"task": True, "groups": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MultiTaskLMNNClassifier._parameter_constraints,
        "gamma0s": ["array-like"],
        "gammas": ["array-like"],
        "cv": [Interval(Integral, 2, None, closed="left"), "cv_object"],
    }

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        gamma0s: Sequence[float] = (20.0, 2.0),
        gammas: Sequence[float] = (1000.0, 30.0, 1.0),
        cv: Any = None,
        scoring: Any = None,
        push_weight: float = 1.0,
        scale: str | None = "auto",
        class_weight: str | Mapping[Any, Any] | None = None,
        retarget: int = 1,
        tol: float = TOL,
        max_iter: int = 100,
        task_column: str | int | None = None,
        task_groups: Mapping[Any, Any] | None = None,
        reference: str = "own",
        unseen_task: str = "error",
        n_components: int | None = None,
        max_anchors: int | None = MAX_ANCHORS,
        max_memory: int = MAX_MEMORY,
        copy_X: bool = True,
        checkpoint: StrPath | None = None,
        client: Any = None,
        n_jobs: int | None = -1,
        verbose: int = 0,
        callback: Callable[[dict[str, Any]], Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        task: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        task_val: Any = None,
    ) -> "MultiTaskLMNNClassifierCV":
        """Search, then refit on all rows. Validation rows, if given, replace `cv` and join the refit."""
        with self._placed_fit() as place:
            data = self._whole_set(place.read(self, X, y, task, sample_weight, reset=True))
            config = self._search_config(data, place)
            given = None
            if X_val is not None or y_val is not None or task_val is not None:
                if self.cv is not None or groups is not None:
                    raise ValueError("Give either validation rows, or cv and groups, not both.")
                data, given = self._with_validation_rows(data, place, X_val, y_val, task_val)
            checkpoint, config = self._open_checkpoint(data, config)
            validations = [given] if given else self._folds(data, groups, config)
            tuning = self._tune(data, validations, config, checkpoint)
            weights = self._weights(data.labels, tuning, {})
            config = replace(config, weights=weights, max_iter=tuning.best_params["max_iter"])
            self._learn(data, config, Start(), partial(replace, tuning=tuning), checkpoint=checkpoint)
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, task: Any = None, sample_weight: Any = None
    ) -> Any:
        """Go on with the chosen settings. A first call chooses them on its own rows."""
        return super().partial_fit(X, y, classes, task=task, sample_weight=sample_weight)

    def _first_tuning(self, data: Dataset, place: Placement) -> Tuning:
        data.require_classes()
        data = self._weighted(data)
        config = self._search_config(data, place)
        return self._tune(data, self._folds(data, None, config), config, None)

    def _search_config(self, data: Dataset, place: Placement) -> FitConfig:
        return self._own_config(data, place, Weights(0.0), None)  # the search sets the weights

    def _folds(self, data: Dataset, groups: Any, config: FitConfig) -> list[Validation]:
        return [
            self._validation(data, split, data.source)
            for split in folds(data, self.cv, groups, config.seed, config.cleans)
        ]

    def _tune(
        self, data: Dataset, validations: list[Validation], config: FitConfig, checkpoint: Checkpoint | None
    ) -> Tuning:
        weights_at = partial(read_weights, task_groups=self.task_groups, labels=data.labels, overrides={})
        return tune(data, validations, self.gamma0s, self.gammas, weights_at, config, checkpoint)

    def _attributes(self, model: FittedModel) -> dict[str, Any]:
        tuning = model.tuning
        assert tuning is not None
        return super()._attributes(model) | {
            **{f"{name}_": value for name, value in vars(tuning).items()},
            "best_score_": float(tuning.cv_results["mean_test_score"][tuning.best_index]),
        }

    def _rule(self) -> Rule:
        assert self._model.tuning is not None
        chosen = self._model.tuning.best_params
        return RULES[chosen["decision"]](chosen["n_voters"], self.n_neighbors, self.push_weight)
