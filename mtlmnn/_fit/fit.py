"""The two ways to start a fit: `fit` for an estimator's model, and `fit_metric` for a trial."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from .._data.containers import may_be_shared
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.sparse_rows import as_dense
from .._metric.metric import Metric
from .._metric.rows import StoredRows
from .._model.fitted import FittedModel
from .._preprocessing.clipping import Sentinels
from .._preprocessing.scalers import AutoScale
from .._utils.arrays import Array
from .config import FitConfig, Start
from .monitors import History, Monitor, Progress, run_rounds
from .problem import Problem


def fit(
    data: Dataset, config: FitConfig, start: Start, monitors: Sequence[Monitor], train: Labels | None = None
) -> FittedModel:
    """Learn a metric, and return it as a model with the rows, labels, targets and history.

    The fit learns from the labels in `train`, or else from all. The model keeps all rows and labels either
    way. `monitors` run after each round, following one that records the history.
    """
    monitors = [History(), *monitors]
    model = _solve(Problem(data, config, start, train), monitors)
    # Copy only now that the solver has let go of its own copy, so that this one adds nothing to the peak.
    is_from_caller = data.is_local and data.labels.origins is None  # a sample of Dask input is ours already
    if config.copy_rows and is_from_caller and may_be_shared(data.X, data.source):
        return replace(model, rows=StoredRows((data.X.copy(order="K"),)))
    return model


def fit_metric(data: Dataset, config: FitConfig, train: Labels | None = None) -> Metric:
    """Return only the metric of a fresh fit on the labels in `train`, or else on all, without warnings."""
    problem = Problem(data, config, Start(), train)
    return problem.metric(run_rounds(Progress(problem), []).best)


def _solve(problem: Problem, monitors: Sequence[Monitor]) -> FittedModel:
    """Give the warnings about the data, run the rounds, and return the model."""
    if problem.cleaner is not None:
        _warn_of_sentinels(problem, problem.cleaner.sentinels)
        n_scalars = problem.cleaner.transform.n_scalars(problem.data.X.shape[1])
        _warn_of_tails(problem, problem.cleaner.profile.long_tailed[:n_scalars])
    progress = run_rounds(Progress(problem), monitors)
    final = progress.best
    if problem.solver is not None and final is not None:
        final = problem.solver.finish(final)
        for monitor in monitors:
            monitor.finish(progress, final)
    return progress.model(final)


def _warn_of_tails(problem: Problem, long_tailed: Array) -> None:
    """Warn a metric learner, whose default map is linear, if a quarter of the columns have long tails."""
    is_auto = problem.config.transform is AutoScale and problem.start.metric is None
    if is_auto and problem.solver is not None and 4 * long_tailed.sum() >= len(long_tailed) > 0:
        warnings.warn(
            f"{long_tailed.sum()} of the {len(long_tailed)} columns have long tails, such as "
            f"{problem.config.columns[int(long_tailed.argmax())]!r}, so a linear metric may do worse than "
            "none. Set scale to 'rank' or 'asinh' if the map need not be linear.",
            stacklevel=2,
        )


def _warn_of_sentinels(problem: Problem, sentinels: Sentinels) -> None:
    """Warn of numbers that stand for a missing value. An update names only those in its new rows."""
    X, n_old = problem.data.X, problem.start.n_old_rows
    named = [
        f"{value:.10g} in column {problem.config.columns[column]!r}"
        for column, value in sentinels
        if not n_old or (as_dense(X[n_old:, [column]]) == value).any()
    ]
    if named:
        listing = ", ".join(named[:10]) + (f" and {len(named[10:])} more" if named[10:] else "")
        warnings.warn(
            f"Some cells look like a code for a missing value: {listing}. They are read as the column's "
            "median, here and in any rows that you ask about.",
            stacklevel=2,
        )
