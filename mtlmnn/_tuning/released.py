"""The search of release 747c2c2, by which the checkpoints that it wrote are finished."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.splits import Split, hold_out, is_count, splits_of_masks, splits_of_rows
from .._fit.checkpoint import Checkpoint, fingerprint
from .._fit.config import FitConfig, Start
from .._fit.loop import Monitor, Progress, run_rounds
from .._fit.penalties import Penalties
from .._fit.problem import set_up
from .._metric.metric import Metric
from .._model.fitted import Tuning
from .._rules import RULES
from .._solver.solver import Round
from .._utils.arrays import Array
from .report import report
from .validation import Validation

# That release's defaults, where they are "auto" now.
DEFAULTS = {"n_neighbors": 3, "gamma0s": (20.0, 2.0), "gammas": (1000.0, 30.0, 1.0), "reference": "own"}
_NAMES = ("gamma0", "gamma", "max_iter", "decision", "n_voters")


def tune_as_released(
    data: Dataset,
    validations: Sequence[Validation],
    gamma0s: Sequence[Any],
    gammas: Sequence[Any],
    weights_at: Callable[[Any, Any], Penalties],
    pooled: bool,
    config: FitConfig,
    checkpoint: Checkpoint,
) -> Tuning:
    """Walks the grid of weights, then follows a fresh fit with the best of them round by round."""
    # Back and forth through the grid, so that each point is beside the last.
    grid = [(a, b) for i, a in enumerate(gamma0s) for b in list(gammas)[:: -1 if i % 2 else 1]]
    path = [replace(config, penalties=weights_at(*point)) for point in grid]
    path[0].penalties.require_known_groups()
    k = config.n_neighbors
    voters = sorted({1, k, 2 * k + 1, 5 * k}, key=lambda count: abs(count - k))
    choices = [("energy", k), *product(("distance", "vote"), voters)]
    rules = [RULES[decision](count, k, config.push_weight) for decision, count in choices]

    def score(validation: Validation, points: Any, fits: Callable[..., Any], configs: Any) -> Array:
        split = validation.split

        def compute() -> Array:
            return np.array(
                [validation.scores(metric, rules, pooled) for metric in fits(data, split.train, configs)]
            )

        return checkpoint.scores([points, choices], fingerprint([split]), compute)

    on_path = np.array([score(validation, grid, _walk, path) for validation in validations])
    best = int(on_path.mean(axis=0).max(axis=1).argmax())
    by_round = [list(score(validation, grid[best], _follow, path[best])) for validation in validations]
    # A fit that has converged stays as it is in later rounds.
    n_rounds = max(map(len, by_round))
    on_rounds = np.array([scores + scores[-1:] * (n_rounds - len(scores)) for scores in by_round])

    # The fresh fit's last round replaces the path's score for the same settings. Ties go to later rounds.
    points = [(*grid[best], r if r < n_rounds else config.max_iter) for r in range(n_rounds, 0, -1)]
    points += [(*point, config.max_iter) for number, point in enumerate(grid) if number != best]
    scores = np.concatenate([on_rounds[:, ::-1], np.delete(on_path, best, axis=1)], axis=1)
    params = [dict(zip(_NAMES, (*point, *choice), strict=True)) for point, choice in product(points, choices)]
    return report(params, scores.reshape(len(validations), -1))


def released_splits(data: Dataset, cv: Any, groups: Any, seed: int) -> list[Split]:
    """Without `cv`, as many of five folds as it takes to validate on 750 labels."""
    if groups is not None or not is_count(cv):
        return splits_of_rows(data, cv, groups)
    count = int(cv or 5)
    used = cv or min(count, math.ceil(750 * count / len(data.labels.rows)))
    shares = [(fold / count, (fold + 1) / count) for fold in range(used)]
    return splits_of_masks(data.labels, hold_out(data, shares, seed, False))


class _EveryMetric(Monitor):
    def __init__(self) -> None:
        self.metrics: list[Metric] = []

    def after_round(self, progress: Progress, state: Round) -> None:
        self.metrics.append(progress.problem.metric(state))


class _OneRound(Monitor):
    def after_round(self, progress: Progress, state: Round) -> None:
        progress.stopped = True


def _follow(data: Dataset, train: Labels, config: FitConfig) -> list[Metric]:
    """The metric after each round of a fresh fit."""
    problem, seen = set_up(data, config, Start(), train), _EveryMetric()
    run_rounds(Progress(problem), [seen])
    return seen.metrics or [problem.metric(None)]


def _walk(data: Dataset, train: Labels, path: list[FitConfig]) -> Iterator[Metric]:
    """The metric at each of the weights. Targets, factors and the working set carry over where they can."""
    problem = None
    for config in path:
        problem = problem and problem.reweighed(config.penalties)
        # Beside the last point, one round is enough to rank the weights.
        monitors: list[Monitor] = [_OneRound()] if problem else []
        problem = problem or set_up(data, config, Start(), train)
        yield problem.metric(run_rounds(Progress(problem), monitors).best)
