"""The loop over a solver's rounds, and the monitors that record, show, save or stop it.

In each *round* the solver searches for impostors and then descends on the loss over those that it found. It
reports an objective, a lower bound on the optimum, and the relative *gap* between the two.

Monitors are called in the order in which they are given. They must be in the order of this file, since later
ones read the history and the decision to stop that earlier ones write.
"""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from .._metric.metric import Metric
from .._metric.rows import StoredRows
from .._model.fitted import FittedModel, Report
from .._solver.solver import Round
from .checkpoint import Checkpoint
from .problem import Problem

# Early stopping gives up after this many rounds without a better validation score. Chosen by judgement.
_PATIENCE = 4

# One round's entry in the attribute `history_`.
Record = dict[str, Any]


@dataclass
class Progress:
    """The state of a running fit, which the loop and its monitors share."""

    problem: Problem
    history: list[Record] = field(default_factory=list)
    kept: Round | None = None  # the round that early stopping has chosen
    stopped: bool = False  # a monitor sets this to end the fit

    @property
    def best(self) -> Round | None:
        """The round to end on: that of early stopping, or else the one with the least objective."""
        solver = self.problem.solver
        return self.kept or (solver.best if solver else None)

    @property
    def proven(self) -> bool:
        """Whether the gap is within `tol`."""
        solver = self.problem.solver
        return solver is None or solver.is_done

    def model(self, state: Round | None) -> FittedModel:
        """Return the fitted model after a round, with the targets that the shards now hold.

        Its rows are not copied, so they may still be the caller's memory.
        """
        problem, data, structure = self.problem, self.problem.data, self.problem.rows.structure
        objective, gap, number = (0, 0, 0) if state is None else (state.objective, state.gap, state.number)
        anchors = int(structure.n_anchors.sum()), structure.sampled
        report = Report(float(objective), float(gap), list(self.history), number, *anchors)
        rows = StoredRows((data.X,)) if data.is_local else None
        min_width = problem.config.n_neighbors if problem.start.targets is None else 0
        targets = problem.rows.target_tables(problem.shards.target_rows(), min_width)
        metric = problem.metric(state)
        return FittedModel(
            metric, data.labels, rows, targets, report, problem.config.cleans, data.group_codes
        )


class Monitor:
    """The base class of monitors. None of their methods is called if there is nothing to learn."""

    def start(self, progress: Progress) -> None:
        """Called before the first round."""

    def after_round(self, progress: Progress, state: Round) -> None:
        """Called after each round, with its result."""

    def finish(self, progress: Progress, final: Round) -> None:
        """Called with the round that the fit ends on, once its exact objective is known."""


def run_rounds(progress: Progress, monitors: Sequence[Monitor]) -> Progress:
    """Run the solver until it is done or a monitor stops it, and return `progress`."""
    solver = progress.problem.solver
    if solver is None:
        return progress
    for monitor in monitors:
        monitor.start(progress)
    for state in solver.rounds(len(progress.history)):
        for monitor in monitors:
            monitor.after_round(progress, state)
        if progress.stopped:
            break
    return progress


class History(Monitor):
    """Appends a record for each round. Its seconds count from when this monitor was made."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._earlier: Record | None = None  # the last record of an interrupted fit that this one resumes

    def after_round(self, progress: Progress, state: Round) -> None:
        if self._earlier is None:
            self._earlier = progress.history[-1] if progress.history else {}
        record = {
            "round": state.number,
            **_figures(state),
            "seconds": self._earlier.get("seconds", 0) + time.perf_counter() - self._started,
            "evaluations": self._earlier.get("evaluations", 0) + state.evaluations,
            "n_pairs": state.coverage.n_pairs,
            "streamed": state.coverage.streamed,
        }
        progress.history.append(record)

    def finish(self, progress: Progress, final: Round) -> None:
        # A round that saw only some of the impostors was recorded with an infinite objective.
        if math.isinf((record := progress.history[final.number - 1])["objective"]):
            record.update(_figures(final))


def _figures(state: Round) -> Record:
    return {name: float(getattr(state, name)) for name in ("objective", "lower_bound", "gap")}


class EarlyStopping(Monitor):
    """Scores each round's metric with `validate`, and keeps the last round that has the best score."""

    def __init__(self, validate: Callable[[Metric], float]) -> None:
        self._validate = validate

    def after_round(self, progress: Progress, state: Round) -> None:
        progress.history[-1]["validation_score"] = self._validate(progress.problem.metric(state))
        scores = [record["validation_score"] for record in progress.history]
        if scores[-1] == max(scores):
            progress.kept = state
        progress.stopped |= len(scores) - 1 - scores.index(max(scores)) >= _PATIENCE


class Checkpointing(Monitor):
    """Resumes from the rounds in a checkpoint, and saves the latest and the best after each new round.

    They are saved as maps on the columns of X, so the resuming process may use other inner coordinates.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def start(self, progress: Progress) -> None:
        solver, outer = progress.problem.solver, progress.problem.outer
        if solver is None or not self._checkpoint.snapshots:
            return
        states = [
            solver.restored(snapshot.converted(lambda maps: outer.factor_inside(maps).swapaxes(-1, -2)))
            for snapshot in self._checkpoint.snapshots
        ]
        progress.history = self._checkpoint.history
        if "validation_score" in progress.history[-1]:
            progress.kept = states[-1]
        elif math.isfinite(progress.history[states[-1].number - 1]["objective"]):
            solver.best = solver.finish(states[-1])  # for later rounds to beat
        solver.resume(states[0])

    def after_round(self, progress: Progress, state: Round) -> None:
        problem, solver, best = progress.problem, progress.problem.solver, progress.best
        # The last round is not saved, so that a fit which resumes always has a round to run.
        if solver is None or progress.stopped or progress.proven or state.number == problem.config.max_iter:
            return
        states = [state] if best is None or best.number == state.number else [state, best]
        snapshots = [solver.snapshot(saved).converted(problem.outer.map_on_columns) for saved in states]
        self._checkpoint.save_round(progress.history, snapshots)


class ProgressBar(Monitor):
    """One bar for a fit and for any search before it. It lasts as long as its `with` block."""

    def __init__(self, shown: bool) -> None:
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        self._bar = tqdm(total=1, desc="mtlmnn", bar_format=layout, disable=not shown)
        self._before = 0.0  # the share of the bar that is done before the first round
        self._n_trials = 0

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, error: type | None, *details: object) -> None:
        if error is None:
            self.reach(1)
        self._bar.close()

    def reach(self, share: float) -> None:
        """Move the bar to this share of the whole. The rounds of the fit fill what is left."""
        self._bar.n = self._before = share

    def count_trial(self) -> None:
        """Count one more setting as tried by the search."""
        self._n_trials += 1
        self._bar.set_postfix_str(f"{self._n_trials} settings tried")

    def after_round(self, progress: Progress, state: Round) -> None:
        # A gap falls by about a constant factor a round, so its logarithm measures progress towards `tol`.
        tol = min(max(progress.problem.config.tol, 1e-16), 0.99)
        done = min(math.log(min(max(state.gap, 1e-300), 1)) / math.log(tol), 1)
        self._bar.n = max(self._bar.n, self._before + (1 - self._before) * done)
        status = f"round {state.number}, objective {state.objective:.6g}, gap {state.gap:.2g}"
        self._bar.set_postfix_str(status)

    def finish(self, progress: Progress, final: Round) -> None:
        self.after_round(progress, final)


class Callback(Monitor):
    """Calls a function with each round's record and model. A true result stops the fit."""

    def __init__(self, callback: Callable[[Record, FittedModel], Any]) -> None:
        self._callback = callback

    def after_round(self, progress: Progress, state: Round) -> None:
        progress.stopped |= bool(self._callback(progress.history[-1], progress.model(state)))


class ConvergenceCheck(Monitor):
    """Warns if the fit ran out of rounds before its gap was within `tol`."""

    _ran_out = False

    def after_round(self, progress: Progress, state: Round) -> None:
        self._ran_out = not (progress.stopped or progress.proven)

    def finish(self, progress: Progress, final: Round) -> None:
        config = progress.problem.config
        if self._ran_out and final.gap > config.tol:
            warnings.warn(
                f"After max_iter={config.max_iter} rounds the proven gap is {final.gap:.2g}, "
                f"above tol={config.tol:g}. Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )
