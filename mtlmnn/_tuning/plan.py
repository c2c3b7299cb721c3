"""The order of a search: units, then rules, then a diagonal metric, and then LMNN."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

from .._model.blend.recipe import KERNELS, SOFT, Columns, Member
from .._rules import RULES
from .candidates import Candidate, Options, View
from .trials import Trials

_SCALES = ("standard", "uniform", "rank", "asinh")
_N_LINEAR = 2
_BANDWIDTHS = {
    "gaussian": (0.125, 0.25, 0.5, 1.0, 2.0, 4.0),
    "laplace": (0.1, 0.3, 1.0, 4.0),
    SOFT: (0.03, 0.1, 0.3, 1.0, 3.0),
}
_RIDGES = (0.0003, 0.003, 0.03, 0.2, 1.0, 4.0, 16.0)
_KERNEL_BORROWS, _VOTE_BORROWS = (0.0, 0.5, 0.9, 1.0), (0.0, 0.03, 0.2, 1.0)
_DIAGONAL_ROUNDS = (2, 4)
_N_NEIGHBORS, _MORE_NEIGHBORS = 3, 10
_GAMMA0S, _GAMMAS = (20.0, 2.0), (100.0, 3.0)
# LMNN's weights and targets are tuned only if it takes this share off the blend's Brier score.
_WORTH_TUNING = 0.005
# A metric whose first Brier score is this many times the best one's is not worth tuning rules for.
_HOPELESS = 1.1
# Less than this is rounding.
_LEAST_GAIN = 1e-9


class Plan:
    """`affords` says whether the search has time for one more fit of LMNN, and if so counts it as spent."""

    def __init__(
        self,
        options: Options,
        trials: Trials,
        may_borrow: bool,
        is_sparse: bool,
        affords: Callable[[View], bool],
        reached: Callable[[float], None],
    ) -> None:
        self._options, self._trials, self._affords, self._reached = options, trials, affords, reached
        self._may_borrow, self._several_tasks = may_borrow, len(trials.folds[0].train.tasks) > 1
        self._blends = "decision" in options.free
        self._n_neighbors = options.get("n_neighbors", _N_NEIGHBORS)
        self._pool: list[Candidate] = []
        # Whatever else is done to columns would fill their zeros in.
        self._is_sparse, self._scales = is_sparse, _SCALES[:_N_LINEAR] if is_sparse else _SCALES

    def finalists(self) -> list[Candidate]:
        """The candidates that the answer is to be made of."""
        rules, linear = self._under_plain_columns()
        self._reached(0.4)
        columns = [linear, rules[0].view.columns, *self._under_diagonal_metrics(rules, linear)]
        self._reached(0.6)
        self._pool = list(filter(self._options.allows, self._pool))
        if (decision := self._options.given["decision"]) in RULES:
            rules = [self._first(decision, rules[0].view)]
        if view := self._best_lmnn(rules, list(dict.fromkeys(columns))):
            self._pool += self._tuned_under(view, rules)
        self._reached(1)
        return self._pool

    def _light(self, scale: str | None, rounds: int) -> View:
        return View(Columns(scale, rounds), self._n_neighbors)

    def _first(self, decision: str, view: View) -> Candidate:
        borrow = 0.2 if decision == SOFT else 0.9
        if not (self._may_borrow and self._several_tasks):
            # One task shares all, for the sake of later ones, unless it is to have a metric of its own.
            borrow = float(self._may_borrow and math.inf in self._options.weights("gammas", math.inf))
        bandwidth, pooled = 0.3 if decision == SOFT else 1.0, self._options.given["reference"] == "pooled"
        return Candidate(view, Member(decision, bandwidth, 0.2, borrow, self._n_neighbors, pooled))

    def _best(self, candidates: Iterable[Candidate]) -> Candidate:
        return _best_by(lambda own: self._trials.result(own).score, candidates)

    def _steps(self, member: Member, name: str) -> Sequence[Any]:
        """The values that a setting may take, or none if it stays."""
        free_to_borrow, k = self._may_borrow and self._several_tasks, self._n_neighbors
        if member.decision in RULES:
            return {
                "n_voters": () if member.decision == "energy" else sorted({1, k, 2 * k + 1, 5 * k}),
                "pooled": (False, True) if free_to_borrow and "reference" in self._options.free else (),
            }.get(name, ())
        borrows = _VOTE_BORROWS if member.decision == SOFT else _KERNEL_BORROWS
        return {
            "bandwidth": _BANDWIDTHS[member.decision],
            "ridge": () if member.decision == SOFT else _RIDGES,
            "borrow": borrows[member.pooled :] if free_to_borrow else (),
        }.get(name, ())

    def _climbed(self, candidate: Candidate, *names: str) -> Candidate:
        """Moves each setting in turn, up or else down, for as long as the score improves."""
        self._trials.result(candidate)
        for name in (*names, "n_voters", "pooled"):
            if steps := self._steps(candidate.member, name):
                place, start = steps.index(getattr(candidate.member, name)), candidate
                for values in (steps[place + 1 :], steps[:place][::-1]):
                    for value in values if candidate is start else ():
                        moved = candidate.with_settings(**{name: value})
                        if self._best([candidate, moved]) is not moved:
                            break
                        candidate = moved
        return candidate

    def _under_plain_columns(self) -> tuple[list[Candidate], Columns]:
        """A tuned candidate for each rule, and the best columns that are linear in X."""
        options, given = self._options, self._options.given["decision"]
        scales = self._scales if "scale" in options.free else [options.given["scale"]]
        views = [self._light(scale, options.get("diagonal", 0)) for scale in scales]
        lead, *others = (*KERNELS, SOFT) if self._blends else [SOFT if given in RULES else given]
        first = self._best(self._first(lead, view) for view in views)
        first = self._climbed(first, "ridge", "bandwidth", "borrow", "ridge", "bandwidth")
        self._pool = [first, *(first.under(view) for view in views)]
        rules = [self._best(self._pool)]
        for decision in others:
            start = self._first(decision, rules[0].view)
            if decision in KERNELS:
                start = start.with_settings(ridge=min(first.member.ridge, 0.2), borrow=first.member.borrow)
            rules.append(self._climbed(start, "ridge", "bandwidth", *["borrow"] * (decision == SOFT)))
        self._pool += rules
        if (
            self._blends and "scale" in options.free and "rank" in scales
        ):  # the nearest thing here to a forest
            self._pool.append(rules[1].under(views[_SCALES.index("rank")]))
        return rules, self._best(first.under(view) for view in views[:_N_LINEAR]).view.columns

    def _under_diagonal_metrics(self, rules: list[Candidate], linear: Columns) -> list[Columns]:
        """Adds to the pool, and returns the best such columns if they do well."""
        if "diagonal" not in self._options.free or self._is_sparse:
            return []
        few, many = _DIAGONAL_ROUNDS
        probe = next((own for own in rules if own.member.decision == "laplace"), rules[0])
        scales = dict.fromkeys([linear.scale, self._options.get("scale", "rank")])
        tried = [probe.under(self._light(scale, few)) for scale in scales]
        best, self._pool = self._best(tried), self._pool + tried
        excess = self._trials.result(best).brier - _HOPELESS * self._trials.result(probe).brier
        if excess > 0:
            return []
        view = self._best([best, best.under(self._light(best.view.columns.scale, many))]).view
        self._pool += self._tuned_under(view, rules)
        return [view.columns]

    def _tuned_under(self, view: View, rules: list[Candidate]) -> list[Candidate]:
        names = {"gaussian": ("bandwidth", "ridge"), "laplace": ("ridge", "borrow")}
        return [
            self._climbed(own.under(view), *names.get(own.member.decision, ("bandwidth", "borrow")))
            for own in rules
        ]

    def _best_lmnn(self, rules: list[Candidate], columns: list[Columns]) -> View | None:
        options, merits = self._options, dict[View, float]()

        def merit(view: View) -> float:
            """In a blend, a metric is worth what it adds to the others."""
            if view not in merits:
                probes = [rules[0].under(view), rules[-1].under(view)]
                found = (
                    self._trials.blend(self._pool + probes)
                    if self._blends
                    else self._trials.result(probes[0])
                )
                merits[view] = found.score
            return merits[view]

        def is_new(view: View) -> bool:
            return view not in merits and not (options.allows_light and view.weights == (math.inf, math.inf))

        gamma = _GAMMAS[0] if options.given["task_groups"] else math.inf
        grid = product(options.weights("gamma0s", _GAMMA0S[0]), options.weights("gammas", gamma))
        views = [View(columns[0], self._n_neighbors, *weights, light=False) for weights in grid]
        if options.may_decline:
            views.append(View(columns[0], self._n_neighbors, light=False))
        # Weights that were asked for are tried whatever they cost.
        optional = options.allows_light and {"gamma0s", "gammas"} <= options.free
        tried = [
            view for view in dict.fromkeys(views) if is_new(view) and (self._affords(view) or not optional)
        ]
        best = _best_by(merit, tried) if tried else None

        def move(**settings: Any) -> bool:
            nonlocal best
            view = (best or views[0])._replace(**settings)
            if is_new(view) and self._affords(view):
                best = _best_by(merit, [best or view, view])
            return best == view

        for own in columns[:0:-1]:
            move(columns=own)
        for gamma in _GAMMAS if "gammas" in options.free and self._several_tasks else ():
            if not move(gamma=gamma):
                break
        if best and self._is_worth_tuning([rules[0].under(best), rules[-1].under(best)]):
            if "gamma0s" in options.free:
                move(gamma0=_GAMMA0S[1])
            if "n_neighbors" in options.free:
                move(n_neighbors=_MORE_NEIGHBORS)
        return best

    def _is_worth_tuning(self, probes: list[Candidate]) -> bool:
        if not (self._blends and self._pool):
            return True
        without, with_them = (self._trials.blend(self._pool + own).brier for own in ([], probes))
        return with_them < (1 - _WORTH_TUNING) * without


def _best_by(score: Callable[[Any], float], items: Iterable[Any]) -> Any:
    """The first of those that are best up to rounding."""
    best, *others = items
    highest = score(best)
    for item in others:
        if (own := score(item)) > highest + _LEAST_GAIN:
            best, highest = item, own
    return best
