"""The multi-task nearest-neighbour classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if

from ._base.base import calibrate_familiarity, snapshot
from ._base.classifier_mixin import TaskClassifierMixin, decision_values
from ._base.docstrings import documented
from ._base.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL
from ._dask.collections import computed
from ._dask.placement import Placement, call_on_rows
from ._data.columns import encoder_of, feature_columns, task_position
from ._data.labels import RowsByTask
from ._data.reading import read_tasks
from ._fit.config import GAMMA, GAMMA0
from ._inspection.explain import Explanation, Reasons, as_tables, explain, or_none
from ._inspection.importances import permutation_importances
from ._inspection.novelty import calibrate_novelty, familiarity
from ._inspection.similarity import answer_correlations
from ._learner import MultiTaskLMNN
from ._model.fitted import FittedModel
from ._preprocessing.scalers import TRANSFORMS, BendingAutoScale
from ._rules import RULES
from ._rules.blend import Blend
from ._rules.params import DIAGONAL, is_pooled
from ._utils.arrays import Array
from ._utils.files import StrPath
from ._utils.runtime import thread_count

# A larger metric is rounded to float32, since it may outweigh the rows in a file. No calibrated probability
# could show the difference.
_MAX_EXACT_ENTRIES = 128**2


@documented
class MultiTaskLMNNClassifier(TaskClassifierMixin, MultiTaskLMNN):
    """Classify under each task's learned metric: by default, with a vote of the three nearest rows.

    Multi-task LMNN learns a metric that all tasks share, and a correction for each. A rule then turns
    distances into an answer. The rule's settings, from `decision` to `near_copies`, may be changed after the
    fit, apart from `diagonal`.

    Parameters
    ----------
    n_neighbors : int
        The number of targets: rows of its own class and task that each row is drawn towards. It is also the
        number of neighbours that vote, unless `n_voters` is set.
    decision : {"vote", "distance", "energy", "soft", "gaussian", "laplace", "manhattan", "linear", "blend"}
        The rule: a plain vote; one weighted by inverse distance; the class that adds least to the objective;
        a vote that fades with distance; kernel ridge regression with one of four kernels; or the
        weighted mean of the rules in `blend`.
    n_voters : int or None
        Neighbours in a plain or an inverse-distance vote. None is `n_neighbors`. If there are fewer rows, all
        of them vote.
    reference : {"auto", "own", "pooled"}
        Search the task's own rows, or all tasks' rows. Pooling says that equal labels mean the same class.
        "auto" pools for those tasks whose labels show that all rows answer better than their own.
    bandwidth : float or None
        How far a soft vote, or any kernel but the linear one, reaches, from 0.001 to 100. None is 0.3 for the
        vote, and 1 for a kernel.
    ridge : float
        The penalty of kernel ridge regression, from 1e-8 to 1e8.
    borrow : float or None
        What other tasks' rows count for in a soft vote or a kernel rule, from 0 to 1. None leaves it to
        `reference`: 0 with own rows, and 0.9 with "pooled" ones.
    diagonal : int
        Rounds of learning a weight for each column before LMNN, up to 10.
    calibration : three floats, or None
        The slopes of a class's log-probability in the rule's score, in its logarithm, and in the class's
        share of the training rows. None keeps the scores.
    blend : list of mappings, or None
        For `decision="blend"`. Each has a `decision`, a `weight`, and any settings of that rule; the others
        come from the classifier. With `scale` or `diagonal`, it measures by a metric of its own, which only
        weighs the columns. `transform` and `kneighbors` always use the classifier's metric.
    temperature : float, or pair of floats
        Divides the final log-probabilities. The second of a pair is for unseen tasks.
    rare_class_rows : int
        A class of at most so many rows gets the queries that lie clearly nearest to it, under any rule. One
        that came after the first fit does anyway, while it has under ten.
    near_copies : pair of floats, or None
        A radius, in median distances between rows, and a share. A query within that radius of a training
        row gives that share of its answer to the row's class, under any rule.
    max_fetched_rows : "auto", int or None
        Of a Dask X with more rows, the model learns from a sample of about so many, and keeps those. "auto"
        is 5 million rows or 125 million cells, whichever is less. None takes all rows.

    Attributes
    ----------
    feature_importances_ : array of shape (n_features_in_,)
        Each column's share in how much the Brier score of held-out rows worsens when one column is shuffled.
        A task column has 0, and so have all if none matters. The first use takes some seconds, since it
        fits the model's settings again on folds.
    fetched_rows_
    tasks_, classes_, task_classes_, shared_metric_, task_metrics_, group_metrics_
    scale_, target_neighbors_, objective_, dual_gap_, n_iter_, best_iteration_, history_, n_anchors_, sampled_
    n_features_in_, feature_names_in_, encoded_features_

    See Also
    --------
    MultiTaskLMNNClassifierCV : Chooses these settings. It is more accurate, and calibrates its probabilities.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MultiTaskLMNNClassifier().fit(X, y, task=["north", "south"] * 75)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2]], task="south")
    array([0])
    """

    _needs_rows = True  # they are what it predicts from
    _takes_sparse_rows = True
    _transforms: ClassVar = TRANSFORMS | {"auto": BendingAutoScale}

    __metadata_request__predict: ClassVar = {"task": True, "abstain_below": True}
    __metadata_request__predict_proba: ClassVar = {"task": True}
    __metadata_request__decision_function: ClassVar = {"task": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MultiTaskLMNN._parameter_constraints,
        "decision": [StrOptions({*RULES, "blend"})],
        "n_voters": [Interval(Integral, 1, None, closed="left"), None],
        "reference": [StrOptions({"auto", "own", "pooled"})],
        "diagonal": [Interval(Integral, DIAGONAL.low, DIAGONAL.high, closed="both")],
        "max_fetched_rows": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), None],
        # `read_blend` checks the rest of these, as it does the same settings within a blend.
        "bandwidth": [Real, None],
        "ridge": [Real],
        "borrow": [Real, None],
        "calibration": ["array-like", None],
        "blend": [list, tuple, None],
        "temperature": [Real, "array-like"],
        "rare_class_rows": [Integral],
        "near_copies": ["array-like", None],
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
        decision: str = "vote",
        n_voters: int | None = None,
        reference: str = "auto",
        bandwidth: float | None = None,
        ridge: float = 0.1,
        borrow: float | None = None,
        diagonal: int = 0,
        calibration: Sequence[float] | None = None,
        blend: Sequence[Mapping[str, Any]] | None = None,
        temperature: float | Sequence[float] = 1.0,
        rare_class_rows: int = 0,
        near_copies: Sequence[float] | None = None,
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
        max_fetched_rows: int | str | None = "auto",
        n_jobs: int | None = -1,
        verbose: int = 0,
        callback: Callable[[dict[str, Any]], Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def _with_rules(self, model: FittedModel) -> FittedModel:
        blend = self._blend(model.tuning, model.labels)
        is_new_and_large = not model.labels.n_fitted and model.metric.shared.size > _MAX_EXACT_ENTRIES
        if is_new_and_large and blend.is_calibrated:
            model = replace(model, metric=model.metric.rounded(np.float32))
        return model.with_rules(blend, self.unseen_task == "shared", thread_count(self.n_jobs))

    def _prepare_for(self, task: int | None) -> None:
        X, groups = self._model.index.reference.part(task).rows.batches[0][:1], [(task, np.arange(1))]
        self._best_classes(X, groups)
        if self._model.novelty.folds:
            self._familiarity(X, groups)

    @property
    def _fitted_blend(self) -> Blend:
        return self._blend(self._model.tuning, self._model.labels)

    @property
    def _answering(self) -> FittedModel:
        model = self._model
        return model.pooled if self.reference == "pooled" and model.labels.n_fitted else model

    def _as_known(self, X: Array, groups: RowsByTask) -> Array:
        return self._answering.index.reference.with_known_categories(X, groups, encoder_of(self))

    def _class_scores(self, X: Array, groups: RowsByTask) -> Array:
        return self._fitted_blend.predict_proba(self._answering.rules, X, groups, thread_count(self.n_jobs))

    def _best_classes(self, X: Array, groups: RowsByTask) -> Array:
        return self._fitted_blend.predict(self._answering.rules, X, groups, thread_count(self.n_jobs))

    @documented
    def predict(self, X: Any, *, task: Any = None, abstain_below: float | None = None) -> Array:
        """Give each row's class, or abstain on rows that are unfamiliar.

        Parameters
        ----------
        abstain_below : float or None
            Answer None for a row whose `score_samples` is under this. 0.05 does so for about one in twenty
            rows of the known classes.

        Returns
        -------
        array of shape (n_samples,)
            After a 2-D y and without `task`, a column for each task. With `abstain_below`, it holds objects.
        """
        if abstain_below is None:
            return super().predict(X, task=task)
        if not (isinstance(abstain_below, Real) and 0 <= float(abstain_below) <= 1):
            raise ValueError(f"abstain_below must be a number from 0 to 1, or None, got {abstain_below!r}.")
        estimator = self._calibrated_for_novelty()
        answers = estimator._answer("_familiar_classes", X, task, threshold=abstain_below)
        classes = estimator._model.labels.classes
        return _as_columns([or_none(classes[column], codes) for column, codes in answers.items()])

    def _familiar_classes(self, X: Array, groups: RowsByTask, threshold: float) -> Array:
        return np.where(self._familiarity(X, groups) < threshold, -1, self._best_classes(X, groups))

    @documented
    def score_samples(self, X: Any, *, task: Any = None) -> Array:
        """Say how familiar each row is to its task, from 0 to 1.

        A row's score is about the share of new rows of the known classes that would lie further from their
        nearest training row. So a threshold of 0.05 turns away about 5% of those. Training rows score 1.

        The first call calibrates the score on held-out rows, at the cost of one or two plain fits. The model
        keeps the result until it is fitted again, and `save` stores it.

        Returns
        -------
        array of shape (n_samples,)
            After a 2-D y and without `task`, a column for each task.
        """
        return _as_columns(list(self._calibrated_for_novelty()._answer("_familiarity", X, task).values()))

    def _calibrated_for_novelty(self) -> "MultiTaskLMNNClassifier":
        """Return a snapshot. It is calibrated before it goes to any workers, which would each repeat that."""
        estimator = snapshot(self)
        if not estimator._model.novelty.held_out:
            calibrate_familiarity(estimator)
        return estimator

    def _familiarity(self, X: Array, groups: RowsByTask) -> Array:
        calibrate_novelty(self._model, self.max_memory, self.n_jobs)
        adapts = self._settings(self._model.tuning)["reference"] == "auto"
        return familiarity(self._model, X, groups, adapts, thread_count(self.n_jobs))

    @documented
    def explain(self, X: Any, *, task: Any = None, n_rows: int = 5, n_columns: int = 5) -> Explanation:
        """Give the training rows and the columns behind each answer.

        A training row's share is what its label counts for in the rule's scores. All rows' shares add up to
        1, and a kernel rule's may be negative. For a blend they are the weighted mean over its rules.
        They do not cover `calibration` and `temperature`, so they need not add up to the probabilities.

        A column's contribution is its Shapley value, estimated by sampling: what its cell adds to the
        predicted class's probability less the runner-up's, compared with other training rows' cells.

        Parameters
        ----------
        n_rows : int
            The most training rows to list for each answer, the largest share first.
        n_columns : int
            The most columns to list for each answer, the largest contribution first.

        Returns
        -------
        answers : pandas.DataFrame
            A line for each row of X: `prediction`, `probability`, `runner_up`, `runner_up_probability`, and
            whether the shares are `exact`. They are estimates under the energy rule, and for a kernel rule
            that has over 4,096 rows or answers an added task.
        neighbors : pandas.DataFrame
            Each training `row` by its position in the fitted X, with its `task`, `label` and `share`.
        columns : pandas.DataFrame
            Each `column` with its `contribution`, the row's `value`, and the mean value or commonest category
            among the two classes' nearest rows: `prediction_value` and `runner_up_value`.

        Notes
        -----
        The three tables come as a named tuple, which `mtlmnn.plot.explanation` draws. Their index is the
        position in X. After a 2-D y, `task` is needed.
        """
        estimator = snapshot(self)
        labels = estimator._model.labels
        if labels.multi_label and task is None:
            raise ValueError(f"Explain one column of y at a time: pass task=, one of {labels.listing()}.")
        for name, count in (("n_rows", n_rows), ("n_columns", n_columns)):
            check_scalar(count, name, Integral, min_val=1)
        counts = {"n_rows": min(n_rows, labels.n_rows), "n_columns": n_columns}
        ((column, reasons),) = estimator._answer("_reasons", X, task, **counts).items()
        return as_tables(Reasons(*reasons), labels.tasks, labels.classes[column], feature_columns(estimator))

    def _reasons(self, X: Array, groups: RowsByTask, n_rows: int, n_columns: int) -> Reasons:
        blend, threads = self._fitted_blend, thread_count(self.n_jobs)
        return explain(self._answering, blend, encoder_of(self), X, groups, n_rows, n_columns, threads)

    @documented
    def predict_proba(self, X: Any, *, task: Any = None) -> Array | list[Array]:
        """Give each class's probability. Only those of `MultiTaskLMNNClassifierCV` are calibrated.

        Returns
        -------
        array of shape (n_samples, n_classes)
            In the order of `classes_`. After a 2-D y and without `task`, a list with an array for each task.
        """
        columns = list(self._answer("_class_scores", X, task).values())
        return columns[0] if len(columns) == 1 else columns

    def _has_one_label(self) -> bool:
        """scikit-learn would otherwise expect one array from `predict_proba` after a 2-D y."""
        if hasattr(self, "_model") and self._model.labels.multi_label:
            raise AttributeError("There is no decision_function after a 2-D y. Use predict_proba.")
        return True

    @available_if(_has_one_label)
    @documented
    def decision_function(self, X: Any, *, task: Any = None) -> Array:
        """Give log-probabilities, or the shares of an uncalibrated "vote", "distance" or "energy".

        A model of a 2-D y lacks this method.

        Returns
        -------
        array of shape (n_samples, n_classes)
            With two classes, one number for each row: the second's less the first's.
        """
        estimator = snapshot(self)
        (proba,) = estimator._answer("_class_scores", X, task).values()
        return decision_values(proba, as_logarithms=estimator._fitted_blend.is_calibrated)

    @property
    def feature_importances_(self) -> Array:
        estimator = snapshot(self)
        shares, position = task_importances(estimator).sum(axis=0), task_position(estimator)
        return shares if position is None else np.insert(shares, position, 0)

    @documented
    def task_similarity(self) -> Array:
        """Say how alike the tasks' answers are, by asking each task about the same stored rows.

        Returns
        -------
        array of shape (n_tasks, n_tasks)
            Correlations between their probabilities, in the order of `tasks_`. 1 means that these rise and
            fall together, whatever their base rates, 0 that they are unrelated, and -1 that they are opposed.
        """
        estimator = snapshot(self)
        return answer_correlations(estimator._model.index.reference, estimator._class_scores)

    @documented
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True, *, task: Any = None
    ) -> Any:
        """Find the nearest training rows under the learned metric.

        They are the task's own, unless `reference` is "pooled". Of equally distant rows the lower number
        comes first. Rows of weight 0 are never found.

        Parameters
        ----------
        X : array, sparse matrix, table or None
            The rows to ask about. None is the fitted rows, each of which leaves itself out. One that is not
            stored gets -1, at the distance NaN.
        n_neighbors : int or None
            How many to find. None is the model's `n_neighbors`.
        return_distance : bool
            Whether to give the distances too.

        Returns
        -------
        distances : array of shape (n_samples, n_neighbors)
            Not squared, and the least first. Only with `return_distance`.
        rows : array of shape (n_samples, n_neighbors)
            Positions in the fitted X.
        """
        distances, rows = call_on_rows(
            snapshot(self), "_kneighbors_here", {"X": X, "task": task}, k=n_neighbors
        )[0]
        return (distances, rows) if return_distance else rows

    def _kneighbors_here(self, X: Any, task: Any, k: int | None) -> tuple[Array, Array]:
        labels = self._model.labels
        if X is not None:
            X, groups = self._read_queries(X, task)
        elif task is None and not labels.multi_label:
            groups = [(place, labels.rows_of(place)) for place in range(len(labels.tasks))]
        else:
            tasks = None if task is None else read_tasks(computed(task), labels.n_rows)
            groups = labels.groups(tasks, labels.n_rows, self.unseen_task)
        settings = self._settings(self._model.tuning)
        k = settings["n_neighbors"] if k is None else k
        pooled = is_pooled(settings["reference"], labels.multi_label)
        model = self._model.pooled if pooled and labels.n_fitted else self._model
        distances, rows = model.index.kneighbors(X, groups, k, pooled, thread_count(self.n_jobs))
        rows = labels.original_rows(rows)
        if X is None:
            return labels.in_original_places(distances, np.nan), labels.in_original_places(rows, -1)
        return distances, rows


def task_importances(classifier: MultiTaskLMNNClassifier) -> Array:
    """Return each task's part in `feature_importances_`, of shape (n_tasks, n_feature_columns)."""
    estimator = snapshot(classifier)
    model, blend = estimator._model, estimator._fitted_blend
    if (key := f"importances {blend}") not in model.derived:
        data = model.data
        config = estimator._task_config(data, Placement(), model.metric, model.tuning, model.task_gammas)
        model.derived[key] = permutation_importances(model, data, blend, encoder_of(estimator), config)
    return model.derived[key]


def _as_columns(columns: list[Array]) -> Array:
    return columns[0] if len(columns) == 1 else np.column_stack(columns)
