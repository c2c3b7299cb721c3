"""Running a problem's rounds: history, progress, callbacks, checkpoints and early stopping."""

import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from .._model.metric import Metrics
from .._solver.solver import Round
from .._system.arrays import Array
from .checkpoint import Checkpoint
from .problem import Problem

Record = dict[str, Any]

# Early stopping gives up after this many rounds without a better validation score.
_PATIENCE = 4


@dataclass(frozen=True)
class Outcome:
    metrics: Metrics
    target_tables: list[Array]
    objective: float
    gap: float
    history: list[Record]
    kept_round: int


def _record(state: Round, earlier: Record) -> Record:
    """`earlier` is the last record of an interrupted fit that this one goes on from, or empty."""
    return {
        "round": state.number,
        "objective": float(state.objective),
        "lower_bound": float(state.lower_bound),
        "gap": float(state.gap),
        "seconds": earlier.get("seconds", 0) + state.seconds,
        "evaluations": earlier.get("evaluations", 0) + state.evaluations,
        "n_pairs": state.coverage.n_pairs,
        "streamed": state.coverage.streamed,
    }


def _show(bar: tqdm, state: Round, tol: float) -> None:
    # A gap falls by about a constant factor a round, so its logarithm measures progress.
    done = math.log(min(max(state.gap, 1e-300), 1)) / math.log(min(max(tol, 1e-16), 0.99))
    bar.n = max(bar.n, min(done, 1))
    bar.set_postfix_str(f"round {state.number}, objective {state.objective:.6g}, gap {state.gap:.2g}")


def run_rounds(
    problem: Problem,
    verbose: bool,
    callback: Callable[[Record, Metrics], Any] | None = None,
    validate: Callable[[Metrics], float] | None = None,
    warn: bool = True,
    checkpoint: Checkpoint | None = None,
) -> Outcome:
    """Keeps the round with the best score under `validate`, or else the one with the least objective."""
    if problem.has_nothing_to_learn:
        return Outcome(problem.metrics(None), problem.target_tables(), 0.0, 0.0, [], 0)
    training, settings = problem.training, problem.settings
    history: list[Record] = []
    best_score, improved_at, kept, stopped = -math.inf, 0, None, False
    if checkpoint is not None and checkpoint.snapshots:
        history, states = checkpoint.history, [problem.restored(own) for own in checkpoint.snapshots]
        training.resume(states[0])
        if validate is not None:
            scores = [record["validation_score"] for record in history]
            best_score, improved_at, kept = max(scores), scores.index(max(scores)) + 1, states[-1]
    earlier = history[-1] if history else {}
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(total=1, desc="mtlmnn", bar_format=layout) if verbose else nullcontext() as bar:
        for state in training.rounds(len(history)):
            history.append(_record(state, earlier))
            if validate is not None:
                score = history[-1]["validation_score"] = validate(problem.metrics(state))
                improved_at = state.number if score > best_score else improved_at
                if score >= best_score:
                    best_score, kept = score, state
                stopped = state.number - improved_at >= _PATIENCE
            last = stopped or state.number == settings.max_iter or training.best.gap <= settings.tol
            if checkpoint is not None and not last:  # so a fit that goes on always has a round to run
                states = [state] if kept is None or kept is state else [state, kept]
                checkpoint.save_round(history, [problem.snapshot(own) for own in states])
            if bar is not None:
                _show(bar, state, settings.tol)
            if callback is not None and callback(history[-1], problem.metrics(state)):
                stopped = True
            if stopped:
                break
        ran_out = not stopped and training.best.gap > settings.tol
        final = training.finish(kept or training.best)
        if bar is not None:
            _show(bar, final, settings.tol)
    if math.isinf(history[final.number - 1]["objective"]):
        history[final.number - 1].update(
            objective=final.objective, lower_bound=final.lower_bound, gap=final.gap
        )
    if warn and ran_out and final.gap > settings.tol:
        warnings.warn(
            f"After max_iter={settings.max_iter} rounds the proven gap is {final.gap:.2g}, "
            f"above tol={settings.tol:g}. Raise max_iter or tol.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Outcome(
        problem.metrics(final), problem.target_tables(), final.objective, final.gap, history, final.number
    )
