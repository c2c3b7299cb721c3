"""The candidates of the search: a few kernel machines under the plain columns, column weights and LMNN.

The portfolio and its constants were chosen on the cases of `bench.rivals`, on other splits than it reports.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

from .._data.dataset import Dataset
from .._data.sparse_rows import SparseRows
from .._knn.index import TIE
from .._preprocessing.scalers import TRANSFORMS
from .._rules import RULES
from .._rules.base import ScalingParams
from .._rules.kernel_ridge import MAX_FITTED_ROWS, KernelRule
from .candidates import Candidate, Finalists, MetricParams, SearchOptions
from .evaluator import Evaluator

Score = Callable[[Candidate], float]

_SCALES = ("standard", "uniform", "rank", "asinh")
# Rounds of learning column weights, on ranks and on the best linear units.
_RANK_ROUNDS, _LINEAR_ROUNDS = 2, 4
# Where the Manhattan and Laplace machines start. So wide a bandwidth needs no tuning.
_FIRST_LAPLACE = {"ridge": 0.2, "bandwidth": 4.0}
# The cautious blend: two smooth kernel machines on ranks, which are hard to beat on few or noisy rows.
_CAUTIOUS_WEIGHTS, _CAUTIOUS_RIDGE = {"manhattan": 0.7, "linear": 0.3}, 4.0
# LMNN's first settings, and those that are tried next if it pays.
_FIRST_LMNN: dict[str, Any] = {"gamma0": 5.0, "gamma": 30.0, "n_neighbors": 3}
_NEXT_LMNN = {"gamma0": 1.0, "gamma": 3.0, "n_neighbors": 10}
# As shares of the Brier score without them: what column weights and LMNN must reach to be said to pay, and
# what LMNN must reach for the Gaussian machine to be tuned again under it.
_WEIGHTS_PAY, _LMNN_PAYS, _LMNN_KEEPS_UP = 0.95, 0.9, 1.03
# Tasks that borrow at most the first share get a soft vote, as do tasks that are still to come. Those that
# borrow at most the second get metrics of their own from the start, given so many rows for each column.
_DISTINCT_BORROW, _UNLIKE_BORROW, _ROWS_PER_COLUMN = 0.75, 0.5, 4
# Limits on memory, for tasks with metrics of their own: each maps all the rows, and has a square factor.
_MAX_MAPPED_VALUES, _MAX_BLOCK_VALUES = 2e8, 5e6


class Portfolio:
    """Finds the `Finalists` for `data`, by trials on the evaluator's folds.

    `quick_score`, if there is one, ranks kernel machines under the plain columns without those folds.
    """

    def __init__(
        self, data: Dataset, options: SearchOptions, evaluator: Evaluator, quick_score: Score | None
    ) -> None:
        self._options, self._evaluator, self._quick_score = options, evaluator, quick_score or self._score
        n_rows, n_tasks = len(data.labels.rows), len(data.labels.tasks)
        size = min(options.given["n_components"] or math.inf, *data.X.shape)
        self._is_sparse, self._has_many_rows = isinstance(data.X, SparseRows), n_rows > MAX_FITTED_ROWS
        self._tunes_borrowing = options.may_borrow and n_tasks > 1
        self._has_large_tasks = n_rows >= _ROWS_PER_COLUMN * n_tasks * size
        has_room = n_tasks * data.X.size <= _MAX_MAPPED_VALUES and n_tasks * size**2 <= _MAX_BLOCK_VALUES
        self._may_have_blocks = n_tasks > 1 and has_room

    def finalists(self) -> Finalists:
        """Run the trials. A metric is worked on further only if its first trial has paid."""
        if decision := self._options.get("decision", None):
            return Finalists(self._given_rule(decision), {})
        gaussian, linear_scaling = self._tuned_machine("gaussian")
        (laplace, manhattan), cautious = self._laplace_and_manhattan(gaussian), self._cautious()
        pool = [gaussian, laplace, manhattan]
        self._evaluator.score_all([*pool, *cautious])

        weighted = self._under_column_weights(manhattan, laplace, linear_scaling)
        pool, judge = pool + weighted, _best([laplace, *weighted[1:]], self._score)
        if self._brier(judge) < _WEIGHTS_PAY * self._brier(laplace):
            pool.append(self._climb(gaussian.under(judge.metric), self._score, ["ridge"]))
        are_distinct = self._tunes_borrowing and gaussian.rule.borrowing <= _DISTINCT_BORROW
        if (are_distinct or self._options.given["unseen_task"] == "shared") and not self._has_many_rows:
            pool.append(self._climb(self._first("soft", judge.metric), self._score))

        to_beat = min(map(self._brier, pool))
        if metric := self._lmnn(judge, to_beat, linear_scaling):
            pool.append(judge := judge.under(metric))
        if self._has_many_rows:  # a vote sees all of them, and a machine only a sample
            pool.append(self._climb(self._first("soft", judge.metric), self._score))
        elif metric:
            names = ["ridge"] if self._brier(judge) < _LMNN_KEEPS_UP * to_beat else []
            pool.append(self._climb(gaussian.under(metric), self._score, names))
        return Finalists(list(filter(self._options.allows, pool)), cautious)

    def _given_rule(self, decision: str) -> list[Candidate]:
        """Return the rule that the user has asked for, tuned without LMNN and with it."""
        is_machine = issubclass(RULES[decision], KernelRule)
        lead, linear_scaling = self._tuned_machine(decision if is_machine else "gaussian")
        metric = _best([lead, *self._under_column_weights(lead, lead, linear_scaling)], self._score).metric
        first = self._first(
            decision, metric._replace(is_diagonal=False), lead.rule.params if is_machine else {}
        )
        plain = self._climb(first, self._score)
        learned = plain.under(self._lmnn(plain, self._brier(plain), linear_scaling) or plain.metric)
        return list(filter(self._options.allows, [plain, self._climb(learned, self._score)]))

    def _tuned_machine(self, decision: str) -> tuple[Candidate, ScalingParams]:
        """Return a tuned machine under the units that suit it best, and the best units that are linear."""
        tried = [self._first(decision, metric) for metric in dict.fromkeys(map(self._diagonal, _SCALES))]
        linear = [own for own in tried if TRANSFORMS[own.metric.scaling.scale].is_linear] or tried
        linear_scaling = _best(linear, self._quick_score).metric.scaling
        return self._climb(_best(tried, self._quick_score), self._quick_score), linear_scaling

    def _laplace_and_manhattan(self, gaussian: Candidate) -> tuple[Candidate, Candidate]:
        """Return a Laplace machine under the Gaussian one's units, and a Manhattan machine on ranks.

        Sparse rows have no ranks, and are mostly text, so they get a linear machine instead.
        """
        name, settings = "linear" if self._is_sparse else "manhattan", gaussian.rule.params | _FIRST_LAPLACE
        manhattan = self._climb(
            self._first(name, self._diagonal("rank"), settings), self._quick_score, ["ridge"]
        )
        laplace = self._first("laplace", gaussian.metric, settings | manhattan.rule.params)
        return self._climb(laplace, self._quick_score, ["ridge"]), manhattan

    def _under_column_weights(
        self, first: Candidate, second: Candidate, linear: ScalingParams
    ) -> list[Candidate]:
        """Return one machine on weighted ranks, and if that helps it, another on weighted linear units."""
        if "diagonal" not in self._options.free or self._is_sparse:
            return []
        trial = first.under(self._diagonal("rank", _RANK_ROUNDS))
        if self._brier(trial) >= self._brier(first):
            return [trial]
        return [trial, second.under(second.metric._replace(scaling=linear._replace(diagonal=_LINEAR_ROUNDS)))]

    def _cautious(self) -> dict[Candidate, float]:
        """Return the cautious blend, which learns no metric, unless the parameters rule it out."""
        if self._is_sparse or not self._options.allows_diagonal:
            return {}
        return {
            self._first(name, self._diagonal("rank"), {"ridge": _CAUTIOUS_RIDGE}): weight
            for name, weight in _CAUTIOUS_WEIGHTS.items()
        }

    def _lmnn(self, judge: Candidate, to_beat: float, linear_scaling: ScalingParams) -> MetricParams | None:
        """Return the best LMNN metric for the judge, or None if the penalties that are given allow none.

        Further settings are tried only if the first ones take enough off the Brier score `to_beat`.
        """
        options = self._options
        is_worth_blocks = self._has_large_tasks and judge.rule.borrowing <= _UNLIKE_BORROW
        has_blocks = options.given["task_groups"] or (self._may_have_blocks and is_worth_blocks)
        gamma0s = options.penalties("gamma0s", _FIRST_LMNN["gamma0"])
        gammas = options.penalties("gammas", _FIRST_LMNN["gamma"] if has_blocks else math.inf)
        unlearned = math.inf, math.inf
        tried = [
            judge.under(judge.metric._replace(gamma0=gamma0, gamma=gamma, is_diagonal=False))
            for gamma0, gamma in [*product(gamma0s, gammas), *[unlearned] * options.may_skip_lmnn]
            if (gamma0, gamma) != unlearned or not options.allows_diagonal
        ]
        if not tried:
            return None
        best = _best(tried, self._score)
        if self._brier(best) < _LMNN_PAYS * to_beat:
            is_open = {
                "scaling": not judge.metric.scaling.diagonal,
                "gamma0": "gamma0s" in options.free,
                "gamma": "gammas" in options.free and self._may_have_blocks,
                "n_neighbors": "n_neighbors" in options.free,
            }
            changes: dict[str, Any] = {"scaling": linear_scaling, **_NEXT_LMNN}
            for name, value in changes.items():
                if is_open[name]:
                    best = _best([best, best.under(best.metric._replace(**{name: value}))], self._score)
        return best.metric

    def _score(self, candidate: Candidate) -> float:
        return self._evaluator.result(candidate).score

    def _brier(self, candidate: Candidate) -> float:
        return self._evaluator.result(candidate).brier

    def _diagonal(self, scale: str, rounds: int = 0) -> MetricParams:
        """Return the diagonal metric with these settings, as far as the parameters and X allow them."""
        if self._is_sparse and not TRANSFORMS[scale].is_linear:  # it would fill in the zeros
            scale = "uniform"
        scaling = ScalingParams(self._options.get("scale", scale), self._options.get("diagonal", rounds))
        return MetricParams(scaling, self._options.get("n_neighbors", _FIRST_LMNN["n_neighbors"]))

    def _first(self, decision: str, metric: MetricParams, settings: Mapping[str, Any] = {}) -> Candidate:
        """Return the rule under this metric, with the `settings` that it has, or else its first values."""
        options, specs = self._options, RULES[decision].hyperparameters
        fields: dict[str, Any] = {name: spec.start for name, spec in specs.items() if spec.start is not None}
        fields |= {name: value for name, value in settings.items() if name in specs}
        if "borrow" in specs and not self._tunes_borrowing:
            # One task shares all, for the sake of later ones, unless it is to have a metric of its own.
            fields["borrow"] = float(options.may_borrow and math.inf in options.penalties("gammas", math.inf))
        rule = RULES[decision](
            n_neighbors=metric.n_neighbors,
            push_weight=options.given["push_weight"],
            pooled=options.given["reference"] == "pooled",
            adapts=options.may_borrow and "reference" in options.free,
            **fields,
        )
        return Candidate(metric, rule)

    def _climb(self, candidate: Candidate, score: Score, names: Iterable[str] | None = None) -> Candidate:
        """Move each setting, or each of these, up or else down its grid for as long as the score improves."""
        grids = candidate.rule.search_values()
        if candidate.rule.pooled and "borrow" in grids:
            grids["borrow"] = [value for value in grids["borrow"] if value > 0]
        if self._has_many_rows and isinstance(candidate.rule, KernelRule):
            # A sample is too small to show what the tasks' own terms gain from all their rows.
            grids["borrow"] = [value for value in grids["borrow"] if value < 1]
        if candidate.rule.pooled or not self._tunes_borrowing:
            grids["pooled"] = []
        if not self._tunes_borrowing:
            grids["borrow"] = []
        for name in filter(grids.get, grids if names is None else names):
            start, current, grid = candidate, getattr(candidate.rule, name), grids[name]
            for values in ([v for v in grid if v > current], [v for v in reversed(grid) if v < current]):
                for value in values:
                    moved = candidate.with_settings(**{name: value})
                    if _best([candidate, moved], score) is not moved:
                        break
                    candidate = moved
                if candidate is not start:
                    break
        return candidate


def _best(candidates: Iterable[Candidate], score: Score) -> Candidate:
    """Return the first of the candidates whose score is highest up to rounding."""
    best, *others = candidates
    for candidate in others:
        if score(candidate) > score(best) + TIE:
            best = candidate
    return best
