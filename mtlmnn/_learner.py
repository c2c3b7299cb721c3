"""The multi-task metric learner."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from ._base.base import fitted_model, snapshot
from ._base.classifier_mixin import label_attributes
from ._base.docstrings import documented
from ._base.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL, MetricLearner
from ._base.removal import RemovalMixin, row_attributes
from ._base.scoring import make_scorer
from ._dask.collections import computed
from ._dask.placement import Placement, call_on_rows, placement
from ._data.columns import encoder_of
from ._data.constraints import check_given_targets
from ._data.dataset import Dataset
from ._data.labels import Labels, RowsByTask
from ._data.reading import read_rows, read_tasks, require_task_name, unseen_task_of
from ._data.values import ByName, require_like_labels
from ._fit.config import GAMMA, GAMMA0, FitConfig, Start, check_penalty, read_penalties
from ._metric.metric import Metric
from ._metric.subjects import find_subjects
from ._model.fitted import FittedModel, Tuning
from ._rules.blend import Blend
from ._rules.params import read_blend
from ._splits.splitter import Split, hold_out
from ._tuning.folds import Fold, Scorer
from ._utils.arrays import Array
from ._utils.files import StrPath
from ._utils.runtime import thread_count


class _Matrices(Mapping[Any, Array]):
    """A mapping from names to blocks of a metric, which forms each square matrix on demand."""

    def __init__(self, metric: Metric, factors: dict[Any, list[Array]]) -> None:
        self._metric, self._factors = metric, factors

    def __getitem__(self, name: Any) -> Array:
        return self._metric.matrix(self._factors[name], with_shared=False)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._factors)

    def __len__(self) -> int:
        return len(self._factors)

    def __repr__(self) -> str:
        return f"<metrics of {list(self)}>"


@documented
class MultiTaskLMNN(RemovalMixin, MetricLearner):
    """Learn a distance for each of several related tasks, and map rows so that it becomes Euclidean.

    This is multi-task large margin nearest neighbour (LMNN). A metric is a matrix M that gives two rows with
    the difference v the squared distance v'Mv. Each task's is the sum of one that all tasks share and one of
    its own. The fit draws each row's targets close, and pushes rows of other classes a margin beyond them.

    Attributes
    ----------
    tasks_, classes_, task_classes_, fetched_rows_
    shared_metric_ : array of shape (n_features, n_features)
        The metric that all tasks share, in the units of X, for the `encoded_features_`.
    task_metrics_ : mapping from task to array
        What each task's own metric adds to that.
    group_metrics_ : mapping from group to array
        What each of `task_groups` adds.
    scale_, target_neighbors_, objective_, dual_gap_, n_iter_, best_iteration_, history_, n_anchors_, sampled_
    n_features_in_, feature_names_in_, encoded_features_

    See Also
    --------
    MultiTaskLMNNClassifierCV : Predicts, and chooses its own settings.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> site = ["north", "south"] * 75
    >>> MultiTaskLMNN().fit(X, y, task=site).transform(X, task="north").shape
    (150, 4)
    """

    tasks_: Array
    task_classes_: dict[Any, Array]

    _needs_rows: ClassVar = False  # whether rows that are on a cluster have to come to this process

    __metadata_request__fit: ClassVar = {"task": True}
    __metadata_request__partial_fit: ClassVar = {"task": True}
    __metadata_request__transform: ClassVar = {"task": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MetricLearner._parameter_constraints,
        "push_weight": [Interval(Real, 0, 1e12, closed="right")],
        "task_column": [str, Integral, None],
        "task_groups": [Mapping, None],
        "categorical_features": [StrOptions({"from_dtype"}), "array-like", None],
        "unseen_task": [StrOptions({"auto", "error", "shared"})],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "scoring": [str, callable, None],
        "warm_start": ["boolean"],
        "copy_X": ["boolean"],
    }

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        gamma0: float = GAMMA0,
        gamma: float | Mapping[Any, float] = GAMMA,
        push_weight: float = 1.0,
        scale: str | None = "auto",
        class_weight: str | Mapping[Any, Any] | None = None,
        retarget: int = 1,
        tol: float = TOL,
        max_iter: int = 100,
        task_column: str | int | None = None,
        categorical_features: str | Sequence[str | int] | None = "from_dtype",
        task_groups: Mapping[Any, Any] | None = None,
        unseen_task: str = "auto",
        n_components: int | None = None,
        max_anchors: int | None = MAX_ANCHORS,
        max_memory: int = MAX_MEMORY,
        early_stopping: bool = False,
        validation_fraction: float = 0.2,
        scoring: Any = None,
        warm_start: bool = False,
        copy_X: bool = True,
        checkpoint: StrPath | None = None,
        client: Any = None,
        n_jobs: int | None = -1,
        verbose: int = 0,
        callback: Callable[[dict[str, Any]], Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = True
        return tags

    @documented
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        task: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        target_neighbors: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        task_val: Any = None,
    ) -> "MultiTaskLMNN":
        """Learn the metrics, and keep the rows.

        Validation rows are used only with `early_stopping`. A fit that fails, or is stopped by Ctrl-C, leaves
        the model as it was.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        with self._placed_fit() as place:
            previous = self._model.metric if self.warm_start and hasattr(self, "_model") else None
            read = partial(place.read, self, X, y, task, sample_weight, new_levels="learn", groups=groups)
            fetch = self.early_stopping or self._needs_rows
            whole = target_neighbors is not None  # they may name any row
            data = self._checked_and_weighted(read(reset=previous is None, fetch=fetch, whole=whole))
            n_rows, split, scorer = data.labels.n_rows, None, None
            if X_val is not None or y_val is not None or task_val is not None:
                if not self.early_stopping:
                    raise ValueError("X_val, y_val and task_val are used only with early_stopping=True.")
                data, split, scorer = self._with_validation_rows(data, place, X_val, y_val, task_val)
            config = self._task_config(data, place, previous)
            config.penalties.require_known_groups()
            targets = None
            if target_neighbors is not None:
                targets = check_given_targets(target_neighbors, data.labels, n_rows)
            started_from = [] if previous is None else [previous.space.column_scale, previous.shared]
            checkpoint, config = self._open_checkpoint(data, config, [*started_from, *(targets or [])])
            if self.early_stopping and split is None:
                scorer = make_scorer(self, data)
            stopping = self._early_stopping(data, config, split, scorer) if self.early_stopping else {}
            self._learn(data, config, Start(previous, targets=targets), checkpoint=checkpoint, **stopping)
        return self

    def _early_stopping(
        self, data: Dataset, config: FitConfig, split: Split | None, scorer: Scorer | None
    ) -> dict[str, Any]:
        """Return the arguments of `_learn` that validate each round, on the `split` or on held-out rows."""
        if split is None:
            subjects = find_subjects(data.X, data.labels, data.group_codes, config.threads)
            (split,) = hold_out(data.labels, subjects, self.validation_fraction, 1, config.seed)
        validate = partial(
            Fold(data, split, config).score, blend=self._blend(None, data.labels), scorer=scorer
        )
        return {"train": split.train, "validate": validate}

    def _refit(self, data: Dataset) -> None:
        old, data, stopping = self._model, self._weighted(data), {}
        with placement(self.client) as place:
            config = self._task_config(data, place, None, old.tuning, old.task_gammas)
            if getattr(self, "early_stopping", False):
                # The user's X is gone, so a scorer gets the encoded rows.
                reader = {"task_column": None, "unseen_task": "error", "n_features_in_": data.X.shape[1]}
                scorer = make_scorer(SimpleNamespace(scoring=self.scoring, **reader), data)
                stopping = self._early_stopping(data, config, None, scorer)
            self._learn(data, config, Start(), lambda model: model.with_settings_of(old), **stopping)

    @documented
    def fit_transform(self, X: Any, y: Any = None, *, task: Any = None, **fit_params: Any) -> Any:
        """Fit, then map each row by its own task's metric.

        Parameters
        ----------
        **fit_params : keywords
            Further arguments of `fit`.

        Returns
        -------
        array of shape (n_samples, n_components)
            As many columns as `encoded_features_`, unless `n_components` is set. float32 stays float32.
        """
        return self.fit(X, y, task=task, **fit_params).transform(X, task=task)

    @documented
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, task: Any = None, sample_weight: Any = None
    ) -> "MultiTaskLMNN":
        """Add rows, of old or new tasks and classes, and go on learning from all rows so far.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        with self._placed_fit() as place:
            old: FittedModel | None = getattr(self, "_model", None)
            earlier = old.data if old else None
            read = partial(place.read, self, X, y, task, sample_weight, new_levels="learn")
            data = read(reset=old is None, known_tasks=old.labels.tasks if old else None)
            tuning, gammas = (old.tuning, old.task_gammas) if old else (self._first_tuning(data, place), {})
            data = data if classes is None else data.with_classes(classes)
            previous = None
            if old and earlier:
                data = data.appended_to(earlier)
                if any((table >= 0).any() for table in old.targets):  # or else its units were a guess
                    previous = old.metric
            data, start = self._weighted(data), Start(previous, n_old_rows=old.labels.n_rows if old else 0)
            # A caller may fill the same buffer with its next batch, so the rows are always copied.
            config = replace(self._task_config(data, place, previous, tuning, gammas), copy_rows=True)
            if old:
                self._learn(data, config, start, lambda model: model.with_settings_of(old))
            else:
                self._learn(data, config, start, partial(replace, tuning=tuning))
        return self

    @documented
    def add_task(
        self, X: Any, y: Any, *, task: Any = None, gamma: float | None = None, sample_weight: Any = None
    ) -> "MultiTaskLMNN":
        """Learn the metric of one new task from its rows alone. Every other task answers as it did.

        Other tasks use its rows only under `reference="pooled"`, or after a `partial_fit` or `remove`.
        `objective_`, `dual_gap_` and `history_` then describe this task's problem.

        Parameters
        ----------
        task : one value, or None
            The new task's name. It is not needed with `task_column`.
        gamma : float or None
            The new task's penalty, if not the model's.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        old: FittedModel = fitted_model(self)
        with self._placed_fit() as place:
            require_task_name(self, task)
            data = place.read(
                self, X, y, task, sample_weight, reset=False, new_levels="learn", fetch=self._needs_rows
            )
            old.labels.require_one_new_task(data.labels)
            (key,) = data.labels.task_keys
            data = self._weighted(
                replace(data, labels=replace(data.labels, multi_label=old.labels.multi_label))
            )
            gammas = old.task_gammas | ({} if gamma is None else {key: check_penalty(gamma, "gamma")})
            config = replace(self._task_config(data, place, old.metric, old.tuning, gammas), copy_rows=True)
            groups = (group for group, (_, members) in config.penalties.groups.items() if key in members)
            ordinary = old.index.reference.fitted.bounds if old.rows else None
            start = Start(old.metric.with_member(key, groups), frozen=True, ordinary=ordinary)
            self._learn(data, config, start, lambda added: old.with_task(added, gammas))
            if old.cache.n_bytes:  # the model is in use
                self._prepare_for(self._model.labels.place_of(key))
        return self

    def _prepare_for(self, task: int | None) -> None:
        """Do now whatever would make the next answers slower than others, once this task has been added."""

    def _attributes(self, model: FittedModel) -> dict[str, Any]:
        names = label_attributes(model.labels, model.labels.task_classes)
        return super()._attributes(model) | names | row_attributes(model.labels)

    def _settings(self, tuning: Tuning | None) -> Mapping[str, Any]:
        """Return the parameters that are in force. Here the rule is a plain vote, for early stopping."""
        return {"decision": "vote", "reference": "own"} | vars(self)

    def _blend(self, tuning: Tuning | None, labels: Labels) -> Blend:
        """Return the rules that answer. They are read for every call, since they may change after a fit."""
        return read_blend(self._settings(tuning), labels.multi_label)

    def _task_config(
        self,
        data: Dataset,
        place: Placement,
        previous: Metric | None,
        tuning: Tuning | None = None,
        task_gammas: Mapping[Any, float] = {},
    ) -> FitConfig:
        """Return the configuration of a fit, which goes on from `previous` unless that is None."""
        if previous is not None and (self.n_components or data.X.shape[1]) != previous.n_outputs:
            raise ValueError(
                f"A fit that goes on must keep its {previous.n_outputs} components; fit anew instead."
            )
        settings = self._settings(tuning)
        self._blend(tuning, data.labels)  # better an error now than after the fit
        if previous is None and settings.get("blend") is not None and settings["decision"] != "blend":
            raise ValueError(f"blend is used only with decision='blend', not {settings['decision']!r}.")
        penalties = read_penalties(
            settings["gamma0"], settings["gamma"], self.task_groups, data.labels, task_gammas
        )
        return self._fit_config(data, place, penalties, settings)

    def _first_tuning(self, data: Dataset, place: Placement) -> Tuning | None:
        """Return any settings that are chosen on the first batch of `partial_fit`."""
        return None

    def _with_validation_rows(
        self, data: Dataset, place: Placement, X_val: Any, y_val: Any, task_val: Any
    ) -> tuple[Dataset, Split, Scorer | None]:
        """Return the data followed by the validation rows, the split between the two, and the scorer."""
        labels = data.labels
        if X_val is None or y_val is None:
            raise ValueError("Validation rows need both X_val and y_val.")
        if task_val is None and self.task_column is None and len(labels.tasks) > 1 and not labels.multi_label:
            raise ValueError("The training rows have several tasks, so the validation rows need task_val.")
        weight = None if (given := labels.sample_weights) is None else given[given > 0].mean()
        held = place.read(self, X_val, y_val, task_val, weight, reset=False, known_tasks=labels.tasks)
        both = self._weighted(held.appended_to(data))
        for known, classes in zip(labels.classes, both.labels.classes, strict=False):
            require_like_labels(classes, known, "y_val")
        split = Split.holding_out(both.labels, np.arange(both.labels.n_rows) >= labels.n_rows)
        return both, split, make_scorer(self, held, labels.n_rows)

    def _read_queries(self, X: Any, task: Any) -> tuple[Array, RowsByTask]:
        X, tasks = read_rows(self, X, task, reset=False, keep_sparse=True)
        groups = self._model.labels.groups(tasks, len(X), unseen_task_of(self))
        return self._model.index.reference.with_known_categories(X, groups, encoder_of(self)), groups

    def _chosen_task(self, labels: Labels, task: Any, shared: bool) -> int | None:
        """Return the position of the task whose metric is asked for, or None for the shared one."""
        if shared and task is not None:
            raise ValueError("Give either a task or shared=True, not both.")
        if task is None and not shared and len(labels.tasks) > 1:
            raise ValueError(f"Pass one of the tasks {labels.listing()}, or shared=True.")
        tasks = None if task is None else read_tasks(computed(task), 1)
        return None if shared else labels.groups(tasks, 1, self.unseen_task)[0][0]

    @documented
    def transform(self, X: Any, *, task: Any = None) -> Any:
        """Map each row so that Euclidean distance is its task's learned distance.

        Each task's map is turned and shifted to lie close to the shared one, so rows of different tasks can
        be compared, or put in one index.

        Returns
        -------
        array of shape (n_samples, n_components)
            As many columns as `encoded_features_`, unless `n_components` is set. float32 stays float32.
        """
        return call_on_rows(snapshot(self), "_transform_here", {"X": X, "task": task})[0]

    def _transform_here(self, X: Any, task: Any) -> Array:
        rows, groups = self._read_queries(X, task)
        return self._model.index.transform(rows, groups, thread_count(self.n_jobs))

    @documented
    def get_components(self, task: Any = None, *, shared: bool = False) -> Array:
        """Give the matrix L of a task's map: `transform` gives `X @ L.T`, plus a constant row for the task.

        After a `scale` that is not linear, L and all other matrices apply to `transform_columns(X)`.

        Parameters
        ----------
        task : task or None
            Whose metric to give. It is not needed with one task.

        Returns
        -------
        array of shape (n_components, n_features)
            Of one shape for all tasks, and square without `n_components`.
        """
        model = fitted_model(self)
        return model.index.components(self._chosen_task(model.labels, task, shared))

    @documented
    def get_mahalanobis_matrix(self, task: Any = None, *, shared: bool = False) -> Array:
        """Give a task's whole metric: the sum of the shared one, its groups' and its own.

        Parameters
        ----------
        task : task or None
            Whose metric to give. It is not needed with one task.

        Returns
        -------
        array of shape (n_features, n_features)
            In the units of X.
        """
        model = fitted_model(self)
        key = model.labels.key_at(self._chosen_task(model.labels, task, shared))
        return model.metric.matrix(model.metric.added_factors(key), with_shared=True)

    @documented
    def task_similarity(self) -> Array:
        """Compare what the tasks add to the shared metric. That says nothing of whether their labels agree.

        Returns
        -------
        array of shape (n_tasks, n_tasks)
            Cosines, in the order of `tasks_`. 1 means that two tasks stress the same directions, and 0 that
            they have none in common.
        """
        model = fitted_model(self)
        return model.metric.similarity(model.labels.task_keys)

    @property
    def encoded_features_(self) -> Array:
        return np.array(encoder_of(snapshot(self)).encoded_names, object)

    @property
    def shared_metric_(self) -> Array:
        return self.get_mahalanobis_matrix(shared=True)

    @property
    def task_metrics_(self) -> Mapping[Any, Array]:
        model = fitted_model(self)
        by_task = model.metric.task_factors
        factors = ([by_task[task]] if task in by_task else [] for task in model.labels.task_keys)
        return _Matrices(model.metric, ByName(model.labels.tasks, factors))

    @property
    def group_metrics_(self) -> Mapping[Any, Array]:
        metric = fitted_model(self).metric
        return _Matrices(metric, {name: [group.factor] for name, group in metric.groups.items()})
