"""The one loop over a problem's rounds. Everything that watches or stops it is a monitor."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._metric.rows import StoredRows
from .._model.fitted import FittedModel, Report
from .._solver.solver import Round
from .problem import Problem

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
