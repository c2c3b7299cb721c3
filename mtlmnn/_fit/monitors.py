"""The monitors of an ordinary fit, in the order in which they must run."""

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

# Early stopping gives up after this many rounds without a better validation score.
_PATIENCE = 4


Record = dict[str, Any]


@dataclass
class Progress:
    """What the loop and its monitors share."""

    problem: Problem
    started: float = field(default_factory=time.perf_counter)
    history: list[Record] = field(default_factory=list)
    kept: Round | None = None  # the round to end on, if not the one with the least objective
    stopped: bool = False

    @property
    def best(self) -> Round | None:
        solver = self.problem.solver
        return self.kept or (solver.best if solver else None)

    @property
    def proven(self) -> bool:
        solver = self.problem.solver
        return solver is None or (solver.best is not None and solver.best.gap <= self.problem.config.tol)

    def model(self, state: Round | None) -> FittedModel:
        """The model of a round whose targets the shards hold. Its rows are still the caller's."""
        problem, data = self.problem, self.problem.data
        objective, gap, number = (0, 0, 0) if state is None else (state.objective, state.gap, state.number)
        anchors = int(problem.structure.n_anchors.sum()), problem.structure.sampled
        report = Report(float(objective), float(gap), list(self.history), number, *anchors)
        rows = StoredRows((data.X,)) if data.is_local else None
        targets = problem.target_tables()
        return FittedModel(problem.metric(state), data.labels, rows, targets, report, problem.config.cleans)


class Monitor:
    """Monitors are called in their order, and not at all if there is nothing to learn."""

    def start(self, progress: Progress) -> None:
        pass

    def after_round(self, progress: Progress, state: Round) -> None:
        pass

    def finish(self, progress: Progress, final: Round) -> None:
        """`final` is the kept round, with its true objective. A fit within a search for settings has none."""

    def close(self) -> None:
        """Called last, also after an error."""


def run_rounds(progress: Progress, monitors: Sequence[Monitor]) -> Progress:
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
    _earlier: Record | None = None  # the last record of an interrupted fit that this one goes on from

    def after_round(self, progress: Progress, state: Round) -> None:
        if self._earlier is None:
            self._earlier = progress.history[-1] if progress.history else {}
        progress.history.append(
            {
                "round": state.number,
                **_figures(state),
                "seconds": self._earlier.get("seconds", 0) + time.perf_counter() - progress.started,
                "evaluations": self._earlier.get("evaluations", 0) + state.evaluations,
                "n_pairs": state.coverage.n_pairs,
                "streamed": state.coverage.streamed,
            }
        )

    def finish(self, progress: Progress, final: Round) -> None:
        if math.isinf((record := progress.history[final.number - 1])["objective"]):
            record.update(_figures(final))


def _figures(state: Round) -> Record:
    return {
        "objective": float(state.objective),
        "lower_bound": float(state.lower_bound),
        "gap": float(state.gap),
    }


class EarlyStopping(Monitor):
    """Keeps the last round with the best score."""

    def __init__(self, validate: Callable[[Metric], float]) -> None:
        self._validate = validate

    def after_round(self, progress: Progress, state: Round) -> None:
        progress.history[-1]["validation_score"] = self._validate(progress.problem.metric(state))
        scores = [record["validation_score"] for record in progress.history]
        if scores[-1] == max(scores):
            progress.kept = state
        progress.stopped |= len(scores) - 1 - scores.index(max(scores)) >= _PATIENCE


class Checkpointing(Monitor):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def start(self, progress: Progress) -> None:
        problem = progress.problem
        if self._checkpoint.snapshots and problem.solver is not None:
            states = list(map(problem.restored, self._checkpoint.snapshots))
            progress.history = self._checkpoint.history
            if "validation_score" in progress.history[-1]:
                progress.kept = states[-1]
            elif math.isfinite(progress.history[states[-1].number - 1]["objective"]):
                problem.solver.best = problem.solver.finish(states[-1])  # for later rounds to beat
            problem.solver.resume(states[0])

    def after_round(self, progress: Progress, state: Round) -> None:
        # The last round is not saved, so that a fit which goes on always has a round to run.
        if not (progress.stopped or progress.proven or state.number == progress.problem.config.max_iter):
            best = progress.best
            states = [state] if best is None or best.number == state.number else [state, best]
            self._checkpoint.save_round(progress.history, list(map(progress.problem.snapshot, states)))


def _new_bar(shown: bool) -> Any:
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    return tqdm(total=1, desc="mtlmnn", bar_format=layout, disable=not shown)


class ProgressBar(Monitor):
    _bar: Any = None
    _before = 0.0  # the share of the bar that is done before the first round

    def start(self, progress: Progress) -> None:
        self._bar = _new_bar(True)

    def after_round(self, progress: Progress, state: Round) -> None:
        # A gap falls by about a constant factor a round, so its logarithm measures progress.
        tol = min(max(progress.problem.config.tol, 1e-16), 0.99)
        done = min(math.log(min(max(state.gap, 1e-300), 1)) / math.log(tol), 1)
        self._bar.n = max(self._bar.n, self._before + (1 - self._before) * done)
        self._bar.set_postfix_str(
            f"round {state.number}, objective {state.objective:.6g}, gap {state.gap:.2g}"
        )

    def finish(self, progress: Progress, final: Round) -> None:
        self.after_round(progress, final)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class SearchBar(ProgressBar):
    """One bar for a search and for the fit that follows it, which lasts as long as its `with` block."""

    def __init__(self, shown: bool) -> None:
        self._bar, self._n_trials = _new_bar(shown), 0

    def __enter__(self) -> "SearchBar":
        return self

    def __exit__(self, error: type | None, *details: object) -> None:
        if error is None:
            self.reach(1)
        self._bar.close()

    def reach(self, share: float) -> None:
        self._bar.n = self._before = share

    def count_trial(self) -> None:
        self._n_trials += 1
        self._bar.set_postfix_str(f"{self._n_trials} settings tried")

    def start(self, progress: Progress) -> None:
        pass

    def close(self) -> None:
        pass


class Callback(Monitor):
    def __init__(self, callback: Callable[[Record, FittedModel], Any]) -> None:
        self._callback = callback

    def after_round(self, progress: Progress, state: Round) -> None:
        progress.stopped |= bool(self._callback(progress.history[-1], progress.model(state)))


class ConvergenceCheck(Monitor):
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
