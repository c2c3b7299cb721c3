"""The order of the search: the columns' units, the rules' parameters, a diagonal metric, and last LMNN.

It changes one setting at a time, for as long as the score improves. It knows the rules only by what their
classes declare.
"""

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

from .._knn.exact import TIE
from .._preprocessing.scalers import TRANSFORMS
from .._rules import RULES
from .._rules.base import Rule, ScalingParams
from .budget import Budget
from .candidates import Candidate, MetricParams, SearchOptions
from .evaluator import Evaluator

# The values that are tried where a parameter is "auto", in order. Tuned on the cases of `bench.rivals`.
_GRID: dict[str, tuple[Any, ...]] = {
    "scale": ("standard", "uniform", "rank", "asinh"),
    "diagonal": (2, 4),
    "n_neighbors": (3, 10),
    "gamma0s": (20.0, 2.0),
    "gammas": (100.0, 3.0),
}
# Tuned likewise. A diagonal metric is dropped if its first Brier score is this many times that without it.
# LMNN's penalties and targets are tuned only if it takes this share off the blend's Brier score.
_HOPELESS_RATIO, _WORTHWHILE_GAIN = 1.1, 0.005


class CoordinateSearch:
    """Finds the *finalists*: the candidates of which the final blend is made.

    `is_sparse` says whether X is, and `report_progress` is called with the share of the work that is done.
    """

    def __init__(
        self,
        options: SearchOptions,
        evaluator: Evaluator,
        budget: Budget,
        is_sparse: bool,
        report_progress: Callable[[float], None],
    ) -> None:
        self._options, self._evaluator, self._budget = options, evaluator, budget
        self._is_sparse, self._report_progress = is_sparse, report_progress
        self._has_several_tasks = len(evaluator.folds[0].reference.labels.tasks) > 1
        self._tunes_borrowing = options.may_borrow and self._has_several_tasks
        self._blends = "decision" in options.free
        self._n_neighbors = options.get("n_neighbors", _GRID["n_neighbors"][0])
        self._pool: list[Candidate] = []

    def finalists(self) -> list[Candidate]:
        """Run the search, and return the finalists."""
        given = RULES.get(self._options.given["decision"])
        rule_types = [given.proxy or given] if given else [rule for rule in RULES.values() if not rule.proxy]
        tuned, linear_scaling = self._tune_unlearned(rule_types)
        self._report_progress(0.4)
        if self._blends:
            tuned = [candidate for candidate in tuned if candidate.rule.judges]
        scalings = [linear_scaling, tuned[0].metric.scaling, *self._try_diagonal(tuned, linear_scaling)]
        self._report_progress(0.6)
        self._pool = list(filter(self._options.allows, self._pool))
        if given and given.proxy:
            tuned = [self._first(given, tuned[0].metric)]
        if metric := self._try_lmnn(_judges("lmnn", tuned), list(dict.fromkeys(scalings))):
            self._pool += [self._climb(candidate.under(metric), retuning=True) for candidate in tuned]
        self._report_progress(1)
        return self._pool

    def _diagonal(self, scale: str | None, rounds: int) -> MetricParams:
        return MetricParams(ScalingParams(scale, rounds), self._n_neighbors)

    def _first(self, rule_type: type[Rule], metric: MetricParams, lead: Rule | None = None) -> Candidate:
        """Return the rule's first candidate. It takes over what a similar `lead` rule has found."""
        given, fields = self._options.given, dict[str, Any]()
        for name, spec in rule_type.hyperparameters.items():
            if lead and lead.state_type is rule_type.state_type and spec.start is not None:
                fields[name] = lead.params.get(name, spec.start)
            elif spec.start is not None:
                fields[name] = spec.start
        if "borrow" in rule_type.hyperparameters and not self._tunes_borrowing:
            # One task shares all, for the sake of later ones, unless it is to have a metric of its own.
            may_share = math.inf in self._options.penalties("gammas", math.inf)
            fields["borrow"] = float(self._options.may_borrow and may_share)
        fields |= {"push_weight": given["push_weight"], "pooled": given["reference"] == "pooled"}
        return Candidate(metric, rule_type(n_neighbors=self._n_neighbors, **fields))

    def _best(self, candidates: Iterable[Candidate]) -> Candidate:
        return _best_by(lambda candidate: self._evaluator.result(candidate).score, candidates)

    def _grids(self, rule: Rule, retuning: bool) -> dict[str, list[Any]]:
        """Return the values to try for each of the rule's fields that is free."""
        fixed = {name for name, spec in rule.hyperparameters.items() if retuning and not spec.retuned}
        if not self._tunes_borrowing:
            fixed |= {"borrow", "pooled"}
        if "reference" not in self._options.free:
            fixed |= {"pooled"}
        grids = {name: list(values) for name, values in rule.search_values().items() if name not in fixed}
        if rule.pooled and "borrow" in grids:
            grids["borrow"].remove(0)
        return grids

    def _climb(self, candidate: Candidate, retuning: bool = False) -> Candidate:
        """Move each setting in turn, up or else down its grid, for as long as the score improves."""
        self._evaluator.result(candidate)
        for name, grid in self._grids(candidate.rule, retuning).items():
            start, current = candidate, getattr(candidate.rule, name)
            for values in ([v for v in grid if v > current], [v for v in reversed(grid) if v < current]):
                for value in values:
                    moved = candidate.with_settings(**{name: value})
                    if self._best([candidate, moved]) is not moved:
                        break
                    candidate = moved
                if candidate is not start:
                    break
        return candidate

    def _tune_unlearned(self, rule_types: list[type[Rule]]) -> tuple[list[Candidate], ScalingParams]:
        """Choose the units by the first rule, and tune every rule under them.

        Returns the best candidate of each rule, and the best units among those that are linear in X.
        """
        options = self._options
        # A transform that is not linear would fill in the zeros of sparse rows.
        scales = [scale for scale in _GRID["scale"] if TRANSFORMS[scale].is_linear or not self._is_sparse]
        scales = scales if "scale" in options.free else [options.given["scale"]]
        metrics = {scale: self._diagonal(scale, options.get("diagonal", 0)) for scale in scales}
        lead = self._best(self._first(rule_types[0], metric) for metric in metrics.values())
        lead = self._climb(self._climb(lead), retuning=True)
        self._pool = [lead, *map(lead.under, metrics.values())]
        tuned = [best := self._best(self._pool)]
        tuned += [self._climb(self._first(rule_type, best.metric, best.rule)) for rule_type in rule_types[1:]]
        self._pool += tuned
        if self._blends and "scale" in options.free and "rank" in metrics:
            # A sharp kernel on ranks is the nearest thing here to a forest.
            self._pool.append(_judges("diagonal", tuned)[0].under(metrics["rank"]))
        linear = [metric for scale, metric in metrics.items() if TRANSFORMS[scale].is_linear]
        return tuned, self._best(map(lead.under, linear or metrics.values())).metric.scaling

    def _try_diagonal(self, tuned: list[Candidate], linear_scaling: ScalingParams) -> list[ScalingParams]:
        """Try learning a weight for each column. Returns the best such scaling, or none if they do badly."""
        if "diagonal" not in self._options.free or self._is_sparse:
            return []
        (few, many), judge = _GRID["diagonal"], _judges("diagonal", tuned)[0]
        scales = dict.fromkeys([linear_scaling.scale, self._options.get("scale", "rank")])
        tried = [judge.under(self._diagonal(scale, few)) for scale in scales]
        best = self._best(tried)
        self._pool += tried
        if self._evaluator.result(best).brier > _HOPELESS_RATIO * self._evaluator.result(judge).brier:
            return []
        metric = self._best([best, best.under(self._diagonal(best.metric.scaling.scale, many))]).metric
        self._pool += [self._climb(candidate.under(metric), retuning=True) for candidate in tuned]
        return [metric.scaling]

    def _try_lmnn(self, judges: list[Candidate], scalings: list[ScalingParams]) -> MetricParams | None:
        """Return the best of the LMNN metrics that the budget allows, or None if it allows none."""
        options, scores = self._options, dict[MetricParams, float]()

        def score(metric: MetricParams) -> float:
            """In a blend, a metric is worth what it adds to the others."""
            if metric not in scores:
                added = [judge.under(metric) for judge in judges]
                result = (
                    self._evaluator.blend(self._pool + added)
                    if self._blends
                    else self._evaluator.result(added[0])
                )
                scores[metric] = result.score
            return scores[metric]

        def is_new(metric: MetricParams) -> bool:
            is_diagonal_already = options.allows_diagonal and metric.penalties == (math.inf, math.inf)
            return metric not in scores and not is_diagonal_already

        first_gamma = _GRID["gammas"][0] if options.given["task_groups"] else math.inf
        grid = list(
            product(
                options.penalties("gamma0s", _GRID["gamma0s"][0]), options.penalties("gammas", first_gamma)
            )
        )
        if options.may_skip_lmnn:
            grid.append((math.inf, math.inf))
        metrics = [MetricParams(scalings[0], self._n_neighbors, *pair, is_diagonal=False) for pair in grid]
        # Penalties that the user has asked for are tried whatever they cost.
        tried = [
            metric
            for metric in dict.fromkeys(metrics)
            if is_new(metric) and (self._budget.spend(metric) or not options.chooses_penalties)
        ]
        best = _best_by(score, tried) if tried else None

        def improves(**settings: Any) -> bool:
            nonlocal best
            metric = (best or metrics[0])._replace(**settings)
            if is_new(metric) and self._budget.spend(metric):
                best = _best_by(score, [best or metric, metric])
            return best == metric

        for scaling in reversed(scalings[1:]):
            improves(scaling=scaling)
        if "gammas" in options.free and self._has_several_tasks:
            for gamma in _GRID["gammas"]:
                if not improves(gamma=gamma):
                    break
        if best and self._is_worth_tuning([judge.under(best) for judge in judges]):
            if "gamma0s" in options.free:
                improves(gamma0=_GRID["gamma0s"][1])
            if "n_neighbors" in options.free:
                improves(n_neighbors=_GRID["n_neighbors"][1])
        return best

    def _is_worth_tuning(self, added: list[Candidate]) -> bool:
        if not (self._blends and self._pool):
            return True
        before, after = self._evaluator.blend(self._pool), self._evaluator.blend(self._pool + added)
        return after.brier < (1 - _WORTHWHILE_GAIN) * before.brier


def _judges(kind: str, tuned: list[Candidate]) -> list[Candidate]:
    """Return the candidates whose rules judge this kind of metric, or else the first."""
    return [candidate for candidate in tuned if kind in candidate.rule.judges] or tuned[:1]


def _best_by(score: Callable[[Any], float], items: Iterable[Any]) -> Any:
    """Return the first of the items whose score is highest up to rounding."""
    best, *others = items
    highest = score(best)
    for item in others:
        if (value := score(item)) > highest + TIE:
            best, highest = item, value
    return best
