"""The multi-task Gaussian process regressor."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_scalar

from ._base.base import fitted_model, snapshot
from ._base.docstrings import documented
from ._base.removal import RemovalMixin, row_attributes
from ._dask.placement import Placement, call_on_rows
from ._data.columns import encoder_of, feature_columns, task_position
from ._data.dataset import Dataset
from ._data.labels import RowsByTask
from ._data.reading import read_amounts, read_rows, require_task_name, unseen_task_of
from ._data.sparse_rows import as_dense
from ._inspection import amounts
from ._inspection.explain import Explanation
from ._inspection.similarity import answer_correlations
from ._learner import MultiTaskLMNN
from ._metric.rows import StoredRows
from ._regression.fit import add_task, fit
from ._regression.model import RegressionModel
from ._regression.rows import TrainingRows
from ._utils.arrays import Array
from ._utils.runtime import serial_blas, thread_count


@documented
class MultiTaskKernelRegressor(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, RegressorMixin, RemovalMixin
):
    """Predict an amount in several related tasks, with a calibrated standard deviation. It needs no tuning.

    It is a Gaussian process. All tasks share a curve and slopes, and each adds a curve, slopes and an
    intercept of its own. The fit learns a weight for each column, how much the tasks share, and the noise.

    Attributes
    ----------
    tasks_ : array of shape (n_tasks,)
        The tasks, sorted. It is [0] if none were given.
    kernel_ : dict
        The learned variances and rates of the covariance, for standardised targets and the rows that
        `transform` gives. "task_curve" over "curve", for example, says how far the tasks' curves differ.
    feature_importances_ : array of shape (n_features_in_,)
        Each column's share in how much the squared error of held-out rows grows when one column is shuffled.
        A task column has 0, and so have all if none matters. The first use takes some seconds, since it
        fits again on folds.
    fetched_rows_, n_features_in_, feature_names_in_, encoded_features_

    See Also
    --------
    MultiTaskLMNNClassifierCV : Predicts classes.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = MultiTaskKernelRegressor().fit(X, y, task=["north", "south"] * 221)
    >>> mean, std = model.predict(X[:1], task="south", return_std=True)
    >>> print(mean.round(-2), std.round(-1))
    [200.] [50.]
    """

    _model_type = RegressionModel
    _model: RegressionModel

    __metadata_request__fit: ClassVar = {"task": True}
    __metadata_request__partial_fit: ClassVar = {"task": True}
    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}
    __metadata_request__transform: ClassVar = {"task": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        name: MultiTaskLMNN._parameter_constraints[name]
        for name in ("task_column", "categorical_features", "unseen_task", "n_jobs", "verbose")
    }

    def __init__(
        self,
        *,
        task_column: str | int | None = None,
        categorical_features: str | Sequence[str | int] | None = "from_dtype",
        unseen_task: str = "auto",
        n_jobs: int | None = -1,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _attributes(self, model: RegressionModel) -> dict[str, Any]:
        kernel = model.posterior.kernel._asdict()
        return {"tasks_": model.labels.tasks, "kernel_": kernel} | row_attributes(model.labels)

    @property
    def _n_features_out(self) -> int:
        return len(self._model.posterior.column_map.centre)

    @property
    def encoded_features_(self) -> Array:
        return np.array(encoder_of(snapshot(self)).encoded_names, object)

    @contextmanager
    def _fitting_to(self, *arguments: Any, **options: Any) -> Iterator[Dataset]:
        """As `_fitting`, with serial BLAS. Yields a dense copy of the rows that have any weight."""
        with self._fitting(), serial_blas():
            data = Placement().read(self, *arguments, new_levels="learn", **options)
            if data.labels.weights is not None:
                data = data.only(data.labels.without(data.labels.weights == 0))
            yield replace(data, X=np.array(as_dense(data.X), order="C"))

    def _refit(self, data: Dataset) -> None:
        train = TrainingRows(StoredRows((data.X,)), data.labels, data.group_codes)
        bundles, threads = encoder_of(self).bundle_widths, thread_count(self.n_jobs)
        self._adopt(fit(train, data.labels, bundles, threads, self.verbose))

    @documented
    def fit(
        self, X: Any, y: Any, *, task: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> "MultiTaskKernelRegressor":
        """Learn the settings and the function, and keep the rows. A failed fit leaves the model as it was.

        Parameters
        ----------
        y : array of shape (n_samples,)
            Each row's amount, a finite number.
        groups : array of shape (n_samples,) or None
            Rows with one value, such as those of one patient, are held out together. The settings and the
            standard deviations then suit new groups. Near duplicates are treated so without it.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        with self._fitting_to(X, y, task, sample_weight, reset=True, groups=groups) as data:
            self._refit(data)
        return self

    @documented
    def fit_transform(self, X: Any, y: Any = None, *, task: Any = None, **fit_params: Any) -> Any:
        """Fit, then map the rows.

        Parameters
        ----------
        y : array of shape (n_samples,)
            Each row's amount, a finite number.
        **fit_params : keywords
            Further arguments of `fit`.

        Returns
        -------
        array of shape (n_samples, n_encoded_features)
            float32 stays float32.
        """
        return self.fit(X, y, task=task, **fit_params).transform(X, task=task)

    @documented
    def partial_fit(
        self, X: Any, y: Any, *, task: Any = None, sample_weight: Any = None
    ) -> "MultiTaskKernelRegressor":
        """Add rows, of old or new tasks, and learn again from all rows so far.

        Parameters
        ----------
        y : array of shape (n_samples,)
            Each row's amount, a finite number.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        old = self._model.data if hasattr(self, "_model") else None
        options = {"reset": old is None, "known_tasks": old and old.labels.tasks}
        with self._fitting_to(X, y, task, sample_weight, **options) as data:
            self._refit(data.appended_to(old) if old else data)
        return self

    @documented
    def add_task(
        self, X: Any, y: Any, *, task: Any = None, sample_weight: Any = None
    ) -> "MultiTaskKernelRegressor":
        """Learn one new task under the fitted settings. Every other task's predictions stay bit for bit.

        Parameters
        ----------
        y : array of shape (n_samples,)
            Each row's amount, a finite number.
        task : one value, or None
            The new task's name. It is not needed with `task_column`.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        old: RegressionModel = fitted_model(self)
        require_task_name(self, task)
        with self._fitting_to(X, y, task, sample_weight, reset=False) as data:
            old.labels.require_one_new_task(data.labels)
            self._adopt(add_task(old, data, thread_count(self.n_jobs)))
        return self

    def _answer(self, function: Any, X: Any, task: Any, **options: Any) -> Any:
        """Return `function(model, rows, rows by task, threads, **options)`, wherever the rows of X are."""
        values = {"X": X, "task": task}
        return call_on_rows(snapshot(self), "_answer_here", values, function=function, **options)[0]

    def _answer_here(self, X: Any, task: Any, function: Any, **options: Any) -> Any:
        X, tasks = read_rows(self, X, task, reset=False)
        groups = self._model.labels.groups(tasks, len(X), unseen_task_of(self))
        X = self._model.index.reference.with_known_categories(X, groups, encoder_of(self))
        with serial_blas():
            return function(self._model, X, groups, thread_count(self.n_jobs), **options)

    @documented
    def predict(self, X: Any, *, task: Any = None, return_std: bool = False) -> Any:
        """Give each row's expected amount.

        Parameters
        ----------
        return_std : bool
            Whether to give the standard deviations too. The first call that does takes longer.

        Returns
        -------
        mean : array of shape (n_samples,)
            In the units of y.
        std : array of shape (n_samples,)
            Of a new observation, noise included, and only with `return_std`. It is calibrated on held-out
            rows, so that `mean ± 1.645 * std` holds about 90% of new ones.
        """
        answers = self._answer(RegressionModel.predict, X, task, with_std=return_std)
        return answers if return_std else answers[0]

    @documented
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """Measure the coefficient of determination, R².

        Parameters
        ----------
        y : array of shape (n_samples,)
            Each row's amount, a finite number.

        Returns
        -------
        float
            1 is the best, and 0 is no better than the mean of this y.
        """
        arguments = "_answer_here", {"X": X, "task": task}, {"y": y, "sample_weight": sample_weight}
        (means,), beside = call_on_rows(snapshot(self), *arguments, function=RegressionModel.predict)
        y = read_amounts(beside["y"], len(means))
        return float(r2_score(y, means, sample_weight=beside["sample_weight"]))

    @documented
    def transform(self, X: Any, *, task: Any = None) -> Any:
        """Map each row so that Euclidean distance is the learned distance, which all tasks share.

        Each encoded column is centred and weighted. It may also be mixed with its ranks, and is clipped far
        outside the training range.

        Parameters
        ----------
        task : array of shape (n_samples,), one value, or None
            It makes no difference, and is not needed.

        Returns
        -------
        array of shape (n_samples, n_encoded_features)
            float32 stays float32.
        """
        return call_on_rows(snapshot(self), "_transform_here", {"X": X, "task": task})[0]

    def _transform_here(self, X: Any, task: Any) -> Array:
        X, _ = read_rows(self, X, task, reset=False)
        return self._model.posterior.column_map(X).astype(X.dtype, copy=False)

    @documented
    def score_samples(self, X: Any, *, task: Any = None) -> Array:
        """Say how familiar each row is to its task, from 0 to 1.

        A row's score is about the share of new rows like the training rows that would lie further from their
        nearest training row. So a threshold of 0.05 turns away about 5% of those. Training rows score 1.

        Returns
        -------
        array of shape (n_samples,)
            It does not depend on the targets, other than through the learned distance.
        """
        return self._answer(amounts.familiarity, X, task)

    def _familiarity(self, X: Array, groups: RowsByTask) -> Array:
        return amounts.familiarity(self._model, X, groups, thread_count(self.n_jobs))

    @documented
    def explain(self, X: Any, *, task: Any = None, n_rows: int = 5, n_columns: int = 5) -> Explanation:
        """Give the training rows and the columns behind each prediction.

        A prediction is a weighted mean of the training targets, on a scale that may compress a long tail. A
        row's share is its weight in that. All rows' shares add up to 1, and some are negative.

        A column's contribution is its Shapley value, estimated by sampling: what its cell adds to the
        prediction, in the units of y, compared with other training rows' cells.

        Parameters
        ----------
        n_rows : int
            The most training rows to list for each prediction, the largest share first.
        n_columns : int
            The most columns to list for each prediction, the largest contribution of either sign first.

        Returns
        -------
        answers : pandas.DataFrame
            A line for each row of X: `prediction`, `std`, and whether the shares are `exact`. They are
            estimates for an unseen task, and after a fit on over 2,500 rows.
        neighbors : pandas.DataFrame
            Each training `row` by its position in the fitted X, with its `task`, `target` and `share`.
        columns : pandas.DataFrame
            Each `column` with its `contribution`, and the row's `value`.

        Notes
        -----
        The three tables come as a named tuple. Their index is the position in X.
        """
        estimator = snapshot(self)
        for name, count in (("n_rows", n_rows), ("n_columns", n_columns)):
            check_scalar(count, name, Integral, min_val=1)
        counts = [min(n_rows, estimator._model.labels.n_rows), n_columns]
        reasons = estimator._answer(amounts.explain, X, task, encoder=encoder_of(estimator), counts=counts)
        return amounts.as_tables(
            amounts.AmountReasons(*reasons), estimator._model, feature_columns(estimator)
        )

    @property
    def feature_importances_(self) -> Array:
        estimator = snapshot(self)
        model, position, threads = estimator._model, task_position(estimator), thread_count(self.n_jobs)
        if (shares := model.derived.get("importances")) is None:
            shares = model.derived["importances"] = amounts.importances(model, encoder_of(estimator), threads)
        return shares.copy() if position is None else np.insert(shares, position, 0)

    @documented
    def task_similarity(self) -> Array:
        """Say how alike the tasks' predictions are, by asking each task about the same stored rows.

        Returns
        -------
        array of shape (n_tasks, n_tasks)
            Correlations, in the order of `tasks_`. 1 means that two tasks' predictions rise and fall
            together, whatever their levels, 0 that they are unrelated, and -1 that they are opposed.
        """
        model = fitted_model(self)
        predict = partial(model.posterior.predict, with_variances=False, threads=thread_count(self.n_jobs))
        return answer_correlations(model.index.reference, lambda X, groups: predict(X, groups)[:1].T)
