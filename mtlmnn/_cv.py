"""The classifier that chooses its own settings on validation rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

from sklearn.model_selection import check_cv
from sklearn.utils._param_validation import Interval, StrOptions

from ._base.docstrings import documented
from ._base.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL
from ._base.scoring import make_scorer
from ._classifier import MultiTaskLMNNClassifier
from ._dask.collections import is_lazy
from ._dask.placement import Placement
from ._data.dataset import Dataset
from ._fit.checkpoint import Checkpoint
from ._fit.config import FitConfig, Start
from ._fit.monitors import ProgressBar
from ._metric.subjects import find_originals, find_subjects
from ._model.fitted import FittedModel, Tuning
from ._rules import RULES
from ._splits.splitter import (
    Split,
    cv_splits,
    given_splits,
    is_count,
    names_rows,
    require_informative,
    task_splits,
)
from ._tuning.candidates import SearchOptions
from ._tuning.folds import Scorer
from ._tuning.search import Search
from ._utils.files import StrPath

_AUTO = StrOptions({"auto"})
_PLAIN = MultiTaskLMNNClassifier._parameter_constraints
# What stands for "auto" before the search, and for a parameter that a stored search did not choose.
_UNCHOSEN = {"n_neighbors": 3, "decision": "vote", "diagonal": 0, "gamma0": 0, "gamma": 0}


@documented
class MultiTaskLMNNClassifierCV(MultiTaskLMNNClassifier):
    """The classifier that tunes itself, and calibrates its probabilities. It is the one to start with.

    By cross-validation it chooses how to scale the columns, whether and how to learn a metric, how much the
    tasks borrow from each other, and a blend of kernel ridge regressions and votes. It then refits on all
    rows.

    A parameter that is "auto" is chosen, and any other value stays fixed. Of those, only `reference` may be
    changed after the fit, for `kneighbors` and the plain votes. `callback` sees the refit alone.

    Parameters
    ----------
    n_neighbors : int or "auto"
        The number of targets: rows of its own class and task that each row is drawn towards. The number of
        voters in a plain vote is chosen apart.
    gamma0s : sequence of float, or "auto"
        The values to try for `gamma0`, the penalty that holds the shared metric near the Euclidean one.
    gammas : sequence of float, or "auto"
        The values to try for `gamma`, the penalty on each task's own metric. The search can do without LMNN
        only if both lists allow `inf`.
    cv : int, splitter, iterable of (train, test) rows, or None
        An int gives stratified folds that keep `groups` and near duplicates together. None suits their
        number to the rows, and with `unseen_task="shared"` also holds out whole tasks. Splits that cannot
        calibrate are refused, as when most validation rows are training rows.
    scoring : str, callable or None
        A scikit-learn scorer. None is the negative Brier score: the squared error of the probabilities.
    scale : {"auto", "standard", "uniform", "asinh", "rank"} or None
        How the columns are scaled. "standard" standardises them, and "uniform" multiplies all by one number.
        "asinh" compresses long tails and "rank" takes ranks, and then they standardise; those two are not
        linear. "auto" tries these four, and None does nothing.
    decision : {"auto", "vote", "distance", "energy", "soft", "gaussian", "laplace", "manhattan", "linear"}
        The prediction rule: a blend, for "auto"; a plain vote; one weighted by inverse distance; the class
        that adds least to the objective; a vote that fades with distance; or kernel ridge regression with one
        of four kernels. One rule answers faster than a blend.
    reference : {"auto", "own", "pooled"}
        With "own", no task borrows another's rows. "pooled" says that equal labels mean the same class.
    diagonal : int or "auto"
        Rounds of learning a weight for each column before LMNN, up to 10.

    Attributes
    ----------
    best_params_ : dict
        What was chosen. With any settings that you gave, it makes the same `MultiTaskLMNNClassifier`.
    best_score_ : float
        Its mean validation score. The same rows chose it, so on few rows it flatters.
    best_index_ : int
        Its place in `cv_results_`.
    cv_results_ : dict
        The candidates' settings and scores, as columns for a `pandas.DataFrame`.
    feature_importances_, fetched_rows_
    tasks_, classes_, task_classes_, shared_metric_, task_metrics_, group_metrics_
    scale_, target_neighbors_, objective_, dual_gap_, n_iter_, best_iteration_, history_, n_anchors_, sampled_
    n_features_in_, feature_names_in_, encoded_features_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MultiTaskLMNNClassifierCV().fit(X, y, task=["north", "south"] * 75)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2]], task="south")
    array([0])
    """

    __metadata_request__fit: ClassVar = {"task": True, "groups": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **_PLAIN,
        **{name: [*_PLAIN[name], _AUTO] for name in ("n_neighbors", "diagonal")},
        "decision": [StrOptions({*RULES, "auto"})],
        "gamma0s": ["array-like", _AUTO],
        "gammas": ["array-like", _AUTO],
        "cv": [Interval(Integral, 2, None, closed="left"), "cv_object"],
    }

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        gamma0s: Sequence[float] | str = "auto",
        gammas: Sequence[float] | str = "auto",
        cv: Any = None,
        scoring: Any = None,
        push_weight: float = 1.0,
        scale: str | None = "auto",
        class_weight: str | Mapping[Any, Any] | None = None,
        retarget: int = 1,
        tol: float = TOL,
        max_iter: int = 100,
        task_column: str | int | None = None,
        categorical_features: str | Sequence[str | int] | None = "from_dtype",
        task_groups: Mapping[Any, Any] | None = None,
        decision: str = "auto",
        reference: str = "auto",
        diagonal: int | str = "auto",
        unseen_task: str = "auto",
        n_components: int | None = None,
        max_anchors: int | None = MAX_ANCHORS,
        max_memory: int = MAX_MEMORY,
        copy_X: bool = True,
        checkpoint: StrPath | None = None,
        client: Any = None,
        max_fetched_rows: int | str | None = "auto",
        n_jobs: int | None = -1,
        verbose: int = 0,
        callback: Callable[[dict[str, Any]], Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    @documented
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
        """Search, then refit on all rows. Validation rows, if given, replace `cv` and join the refit.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        with self._placed_fit() as place:
            whole = names_rows(self.cv)
            data = place.read(self, X, y, task, sample_weight, reset=True, whole=whole, groups=groups)
            data = self._checked_and_weighted(data)
            validation: Any = None
            config = self._task_config(data, place, None)
            if X_val is not None or y_val is not None or task_val is not None:
                if self.cv is not None or groups is not None:
                    raise ValueError("Give either validation rows, or cv and groups, not both.")
                data, *validation = self._with_validation_rows(data, place, X_val, y_val, task_val)
            checkpoint, config = self._open_checkpoint(data, config)
            # Rows that were fetched from Dask may be a sample, which y as it was given would not match.
            given_y = y if data.source is X and not is_lazy(y) else None
            with ProgressBar(bool(self.verbose)) as bar:
                tuning = self._tune(data, config, bar, given_y, validation, checkpoint)
                config = replace(self._task_config(data, place, None, tuning), seed=config.seed)
                self._learn(
                    data, config, Start(), partial(replace, tuning=tuning), checkpoint=checkpoint, bar=bar
                )
        return self

    @documented
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, task: Any = None, sample_weight: Any = None
    ) -> Any:
        """Add rows, and go on with the chosen settings. A first call chooses them on its own rows.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        return super().partial_fit(X, y, classes, task=task, sample_weight=sample_weight)

    def _first_tuning(self, data: Dataset, place: Placement) -> Tuning:
        data.require_classes()
        data = self._weighted(data)
        with ProgressBar(bool(self.verbose)) as bar:
            return self._tune(data, self._task_config(data, place, None), bar)

    def _tune(
        self,
        data: Dataset,
        config: FitConfig,
        bar: ProgressBar,
        y: Any = None,
        validation: tuple[Split, Scorer | None] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Tuning:
        """Split the rows as `cv` says, unless there is a split of `validation` rows, and run the search."""
        labels, subjects = data.labels, find_subjects(data.X, data.labels, data.group_codes, config.threads)
        scorer, by_task = validation[1] if validation else make_scorer(self, data), []
        if validation:
            splits = [validation[0]]
            require_informative(splits, find_originals(data.X, labels))
        elif is_count(self.cv):
            splits = cv_splits(labels, subjects, self.cv, config.seed, has_scorer=scorer is not None)
            if self.unseen_task == "shared" and self.cv is None and data.groups is None:
                by_task = task_splits(labels, config.seed)
        else:
            # scikit-learn's stratified splitters take neither a 2-D y nor classes of just any type.
            is_odd = labels.classes[0].dtype == object and not isinstance(labels.classes[0][0], str)
            if y is None or labels.multi_label or is_odd:
                y = labels.as_table()[0][:, 0]
            splits = given_splits(labels, check_cv(self.cv).split(data.source, y, data.groups))
            # scikit-learn's own checks list the copies of each row on the other side.
            require_informative(splits, None if names_rows(self.cv) else find_originals(data.X, labels))
        options = SearchOptions(self.get_params(deep=False), labels.multi_label)
        are_given = bool(validation) or not is_count(self.cv)
        return Search(data, subjects, options, config, scorer, are_given, checkpoint, bar).run(
            splits, by_task
        )

    def _attributes(self, model: FittedModel) -> dict[str, Any]:
        tuning = model.tuning
        assert tuning is not None
        return super()._attributes(model) | {
            **{f"{name}_": value for name, value in vars(tuning).items()},
            "best_score_": float(tuning.cv_results["mean_test_score"][tuning.best_index]),
        }

    def _settings(self, tuning: Tuning | None) -> Mapping[str, Any]:
        unchosen = {name: value for name, value in _UNCHOSEN.items() if getattr(self, name, "auto") == "auto"}
        settings = vars(self) | unchosen | (tuning.best_params if tuning else {})
        # As in the plain classifier, `reference` may be set after the fit.
        return settings if self.reference == "auto" else settings | {"reference": self.reference}
