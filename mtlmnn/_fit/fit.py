"""One fit, from a Dataset to a FittedModel."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from .._data.containers import can_change
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._model.fitted import FittedModel
from .._model.rows import StoredRows
from .config import FitConfig, Start
from .loop import Monitor, Progress, run_rounds
from .monitors import History
from .problem import set_up


def fit(
    data: Dataset, config: FitConfig, start: Start, monitors: Sequence[Monitor], train: Labels | None = None
) -> FittedModel:
    """Learns from the labels in `train`, or else from all. The model gets all of them, and their rows."""
    model = _solve(data, config, start, [History(), *monitors], train)
    # Only now that the solver has let go of its own copy, so that this one adds nothing to the peak.
    if config.copy_rows and data.is_local and can_change(data.X, data.source):
        return replace(model, rows=StoredRows((data.X.copy(order="K"),)))
    return model


def _solve(
    data: Dataset, config: FitConfig, start: Start, monitors: Sequence[Monitor], train: Labels | None
) -> FittedModel:
    started = time.perf_counter()
    problem = set_up(data, config, start, train)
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
