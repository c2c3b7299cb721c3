"""The order of the search: the columns' units, the rules' parameters, a diagonal metric, and last LMNN.

It changes one setting at a time, for as long as the score improves. It knows the rules only by what their
classes declare.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from .._data.dataset import Dataset
from .._knn.index import TIE
from .._preprocessing.scalers import TRANSFORMS
from .._rules import RULES
from .._rules.base import Rule, ScalingParams
from .._splits.splitter import n_rows_of
from .candidates import Candidate, Finalists, MetricParams, SearchOptions
from .evaluator import Evaluator
from .folds import Fold

# The values that are tried where a parameter is "auto", in order. Tuned on the cases of `bench.rivals`.
_GRID: dict[str, tuple[Any, ...]] = {
    "scale": ("standard", "uniform", "rank", "asinh"),
    "diagonal": (2, 4),
    "n_neighbors": (3, 10),
    "gamma0s": (20.0, 2.0),
    "gammas": (100.0, 3.0),
}
# The cautious blend: two smooth kernel machines, which are hard to beat on few or noisy rows. Tuned likewise.
_CAUTIOUS_WEIGHTS, _CAUTIOUS_RIDGE = {"manhattan": 0.7, "linear": 0.3}, 4.0
# Tuned likewise. A diagonal metric is dropped if its first Brier score is this many times that without it.
# LMNN's penalties and targets are tuned only if it takes this share off the blend's Brier score.
_HOPELESS_RATIO, _WORTHWHILE_GAIN = 1.1, 0.005
# In about seconds of one core: the most that the first metric may cost, and all of them together. The second
# pair is for a search on a sample of larger data. Tuned likewise.
_SECONDS = (8.0, 3.0), (30.0, 12.0)
# Limits on memory, for tasks with blocks of their own: each maps all the rows, and has a square factor.
_MAX_MAPPED_VALUES, _MAX_BLOCK_VALUES = 2e8, 5e6


class CoordinateSearch:
    """Finds the `Finalists`.

    `is_sparse` says whether X is, and `report_progress` is called with the share of the work that is done.
    """

    def __init__(
        self,
        options: SearchOptions,
        evaluator: Evaluator,
        budget: "Budget",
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

    def finalists(self) -> Finalists:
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
            self._pool += [self._retune(candidate.under(metric)) for candidate in tuned]
        self._report_progress(1)
        return Finalists(self._pool, self._cautious(linear_scaling))

    def _cautious(self, linear_scaling: ScalingParams) -> dict[Candidate, float]:
        """Return the cautious blend, which learns no metric, unless the parameters rule it out."""
        options, blend = self._options, {}
        if self._blends and options.allows_diagonal and not self._is_sparse:
            for name, weight in _CAUTIOUS_WEIGHTS.items():
                scale = options.get("scale", RULES[name].best_scale or linear_scaling.scale)
                metric = self._diagonal(scale, linear_scaling.diagonal)
                blend[self._first(RULES[name], metric, {"ridge": _CAUTIOUS_RIDGE})] = weight
        return blend

    def _diagonal(self, scale: str | None, rounds: int) -> MetricParams:
        return MetricParams(ScalingParams(scale, rounds), self._n_neighbors)

    def _first(self, rule_type: type[Rule], metric: MetricParams, found: Mapping[str, Any] = {}) -> Candidate:
        """Return the rule's first candidate. What another rule has `found` replaces its starting values."""
        given, specs = self._options.given, rule_type.hyperparameters
        fields = {name: found.get(name, spec.start) for name, spec in specs.items() if spec.start is not None}
        if "borrow" in rule_type.hyperparameters and not self._tunes_borrowing:
            # One task shares all, for the sake of later ones, unless it is to have a metric of its own.
            may_share = math.inf in self._options.penalties("gammas", math.inf)
            fields["borrow"] = float(self._options.may_borrow and may_share)
        fields |= {"push_weight": given["push_weight"], "pooled": given["reference"] == "pooled"}
        fields["adapts"] = self._options.may_borrow and given["reference"] == "auto"
        return Candidate(metric, rule_type(n_neighbors=self._n_neighbors, **fields))

    def _best(self, candidates: Iterable[Candidate]) -> Candidate:
        return _best_by(lambda candidate: self._evaluator.result(candidate).score, candidates)

    def _climb(self, candidate: Candidate, fixed: Iterable[str] = ()) -> Candidate:
        """Move each setting that is not fixed up or else down its grid, for as long as the score improves."""
        fixed = set(fixed) if self._tunes_borrowing else {*fixed, "borrow", "pooled"}
        if "reference" not in self._options.free:
            fixed.add("pooled")
        self._evaluator.result(candidate)
        for name, grid in candidate.rule.search_values().items():
            start, current = candidate, getattr(candidate.rule, name)
            if name == "borrow" and candidate.rule.pooled:
                grid = [value for value in grid if value > 0]
            above, below = [v for v in grid if v > current], [v for v in reversed(grid) if v < current]
            for values in () if name in fixed else (above, below):
                for value in values:
                    moved = candidate.with_settings(**{name: value})
                    if self._best([candidate, moved]) is not moved:
                        break
                    candidate = moved
                if candidate is not start:
                    break
        return candidate

    def _retune(self, candidate: Candidate) -> Candidate:
        return self._climb(
            candidate, [name for name, spec in candidate.rule.hyperparameters.items() if not spec.retuned]
        )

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
        lead = self._retune(self._climb(lead))
        self._pool = [lead, *map(lead.under, metrics.values())]
        tuned = [best := self._best(self._pool)]
        for rule_type in rule_types[1:]:
            # A rule of the same family as the first starts from its settings.
            settings = best.rule.params if rule_type.state_type is best.rule.state_type else {}
            if metric := metrics.get(rule_type.best_scale) if rule_type.best_scale else best.metric:
                tuned.append(self._climb(self._first(rule_type, metric, settings)))
        self._pool += tuned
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
        self._pool += [
            self._retune(candidate.under(self._diagonal(scale, few)))
            for candidate in self._pool
            if (scale := candidate.rule.best_scale)
        ]
        if self._evaluator.result(best).brier > _HOPELESS_RATIO * self._evaluator.result(judge).brier:
            return []
        metric = self._best([best, best.under(self._diagonal(best.metric.scaling.scale, many))]).metric
        self._pool += [self._retune(candidate.under(metric)) for candidate in tuned]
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


class Budget:
    """The time that is left for fitting LMNN on these folds, which are a sample of `data` if `is_sampled`.

    Costs come from sizes, never from a clock, so that a search can be repeated.
    """

    def __init__(
        self, data: Dataset, folds: Sequence[Fold], n_components: int | None, is_sampled: bool
    ) -> None:
        self._trains, self._width = [fold.reference.labels for fold in folds], n_components or data.X.shape[1]
        self._for_next, self._left = _SECONDS[is_sampled]
        n_tasks, size = len(data.labels.tasks), min(self._width, len(data.X))
        self._has_room_for_blocks = (
            n_tasks * data.X.size <= _MAX_MAPPED_VALUES and n_tasks * size**2 <= _MAX_BLOCK_VALUES
        )

    def spend(self, metric: MetricParams) -> bool:
        """Return whether there is time to fit this metric on every fold. If so, the time counts as spent."""
        has_blocks, seconds = metric.gamma != math.inf, 0.0
        for train in self._trains:
            n_labels, n_rows = len(train.rows), n_rows_of(train)
            size, n_blocks = min(self._width, n_rows), 1 + has_blocks * int((train.sizes > 0).sum())
            # The coefficients are rough times of one AVX2 core.
            seconds += 0.03 + 3e-3 * n_blocks + 5e-5 * n_labels  # overheads and searches
            seconds += 1.2e-8 * n_blocks * size**3 + 1e-8 * n_labels * size**2  # factorisations and gradients
            seconds += 2e-11 * n_labels * n_rows**2  # a kernel machine, to judge the metric by
            if self._width > n_rows:  # each block's map is then factored on all the columns
                seconds += 5e-9 * n_blocks * self._width * size**2
        if seconds > self._for_next or (has_blocks and not self._has_room_for_blocks):
            return False
        self._for_next = self._left = self._left - seconds
        return True
