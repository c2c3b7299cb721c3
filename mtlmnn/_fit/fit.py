"""One fit, from a Dataset to a FittedModel."""

import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from .._data.containers import may_be_shared
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.sparse_rows import as_dense
from .._metric.metric import Metric
from .._metric.rows import StoredRows
from .._model.fitted import FittedModel
from .config import FitConfig, Start
from .monitors import History, Monitor, Progress, run_rounds
from .problem import Problem, set_up

_MOST_NAMED = 10
_MANY_TAILS = 0.25


def fit(
    data: Dataset, config: FitConfig, start: Start, monitors: Sequence[Monitor], train: Labels | None = None
) -> FittedModel:
    """Learns from the labels in `train`, or else from all. The model gets all of them, and their rows."""
    model = _solve(data, config, start, [History(), *monitors], train)
    # Only now that the solver has let go of its own copy, so that this one adds nothing to the peak.
    is_given = data.is_local and data.labels.origins is None
    if config.copy_rows and is_given and may_be_shared(data.X, data.source):
        return replace(model, rows=StoredRows((data.X.copy(order="K"),)))
    return model


def fit_metric(data: Dataset, config: FitConfig, train: Labels | None = None) -> Metric:
    """Return only the metric of a fresh fit on the labels in `train`, or else on all, without warnings."""
    problem = set_up(data, config, Start(), train)
    return problem.metric(run_rounds(Progress(problem), []).best)


def _solve(
    data: Dataset, config: FitConfig, start: Start, monitors: Sequence[Monitor], train: Labels | None
) -> FittedModel:
    started = time.perf_counter()
    problem = set_up(data, config, start, train)
    _warn_of_codes(problem)
    _warn_of_tails(problem)
    with ExitStack() as stack:
        for monitor in monitors:
            stack.callback(monitor.close)
        progress = run_rounds(Progress(problem, started), monitors)
        final = progress.best
        if problem.solver is not None and final is not None:
            final = problem.solver.finish(final)
            for monitor in monitors:
                monitor.finish(progress, final)
    return progress.model(final)


def _warn_of_tails(problem: Problem) -> None:
    """Only if the units were left to the fit, and it is about to learn in them."""
    tails = problem.findings.long_tailed
    chooses = problem.config.transform.name == "auto" and problem.start.metric is None
    if chooses and problem.solver is not None and tails.mean() >= _MANY_TAILS:
        warnings.warn(
            f"{tails.sum()} of the {len(tails)} columns have long tails, such as "
            f"{problem.config.columns[int(tails.argmax())]!r}, so a linear metric may do worse than none. "
            "Set scale to 'rank' or 'asinh', or let MultiTaskLMNNClassifierCV choose.",
            stacklevel=2,
        )


def _warn_of_codes(problem: Problem) -> None:
    codes, n_old = problem.findings.codes, problem.start.n_old_rows
    if n_old:
        codes = [
            code for code in codes if (as_dense(problem.data.X[n_old:, [code.column]]) == code.value).any()
        ]
    if not codes:
        return
    named = [f"{value:.10g} in column {problem.config.columns[column]!r}" for column, value in codes]
    listing = ", ".join(named[:_MOST_NAMED])
    if len(named) > _MOST_NAMED:
        listing += f" and {len(named) - _MOST_NAMED} more"
    warnings.warn(
        f"Some cells look like a code for a missing value: {listing}. The metric is learned without them, "
        "but their rows lie far from all others when predicting. Fill such cells in, or drop their rows.",
        stacklevel=2,
    )
