"""What the search chooses among, and how a choice reads as parameters of `MultiTaskLMNNClassifier`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._data.labels import Labels
from .._fit.config import FitConfig, read_penalties
from .._preprocessing.scalers import TRANSFORMS
from .._rules.base import Rule, ScalingParams
from .._rules.blend import Blend
from .._rules.params import write_blend


class MetricParams(NamedTuple):
    """How to fit a metric. A blend may use any number of diagonal ones, and at most one that LMNN fits."""

    scaling: ScalingParams
    n_neighbors: int
    gamma0: float = math.inf
    gamma: Any = math.inf  # a mapping is held as a tuple of its items, so that it can be hashed
    is_diagonal: bool = True

    @property
    def is_learned(self) -> bool:
        """Whether its fit uses the labels."""
        return not self.is_diagonal or self.scaling.diagonal > 0

    @property
    def penalties(self) -> tuple[float, Any]:
        """`gamma0` and `gamma`, as the classifier takes them."""
        return self.gamma0, dict(self.gamma) if isinstance(self.gamma, tuple) else self.gamma

    def fit_config(self, base: FitConfig, task_groups: Any, labels: Labels) -> FitConfig:
        """Return `base` with these settings."""
        return replace(
            base,
            penalties=read_penalties(*self.penalties, task_groups, labels, {}),
            n_neighbors=self.n_neighbors,
            transform=TRANSFORMS[self.scaling.scale],
            diagonal=self.scaling.diagonal,
        )


class Candidate(NamedTuple):
    """A rule under a metric."""

    metric: MetricParams
    rule: Rule

    def under(self, metric: MetricParams) -> "Candidate":
        """Return the same rule under another metric."""
        return Candidate(metric, replace(self.rule, n_neighbors=metric.n_neighbors))

    def with_settings(self, **settings: Any) -> "Candidate":
        """Return the candidate with these fields of its rule changed."""
        return Candidate(self.metric, replace(self.rule, **settings))

    def describe(self) -> list[Any]:
        """Return its settings as plain values, under which a checkpoint stores its scores."""
        return [self.metric, self.rule.name, self.rule.params, self.rule.pooled]


class Finalists(NamedTuple):
    """The candidates of which the final blend is made."""

    tuned: list[Candidate]
    cautious: dict[Candidate, float]  # the weights of a blend with fixed settings; it may be empty


class BlendCandidate(NamedTuple):
    """Calibrated and weighted candidates, the heaviest first."""

    candidates: tuple[Candidate, ...]
    temperature: tuple[float, ...] = (1.0, 1.0)

    @property
    def metric(self) -> MetricParams:
        """The metric that the refitted model has as its own."""
        metrics = [candidate.metric for candidate in self.candidates]
        return next((metric for metric in metrics if not metric.is_diagonal), metrics[0])

    @property
    def blend(self) -> Blend:
        """The blend that answers under that model."""
        rules = (
            rule if metric == self.metric else replace(rule, scaling=metric.scaling)
            for metric, rule in self.candidates
        )
        return Blend(tuple(rules), self.temperature)


class SearchOptions:
    """The parameters of `MultiTaskLMNNClassifierCV`.

    Attributes
    ----------
    given : mapping
        All of them, by name.
    free : set of str
        The names of those that are "auto", and so are to be chosen.
    may_borrow : bool
        Whether a task may be answered from other tasks' rows.
    """

    def __init__(self, given: Mapping[str, Any], multi_label: bool) -> None:
        self.given = given
        self.free = {name for name, value in given.items() if isinstance(value, str) and value == "auto"}
        self.may_borrow = given["reference"] != "own" and not multi_label

    def get(self, name: str, first: Any) -> Any:
        """Return the given value, or `first` if the parameter is free."""
        return first if name in self.free else self.given[name]

    def penalties(self, name: str, first: float) -> Sequence[Any]:
        """Return the given "gamma0s" or "gammas" as `MetricParams` holds them, or else only `first`."""
        values = self.get(name, [first])
        return [tuple(value.items()) if isinstance(value, Mapping) else value for value in values]

    @property
    def may_skip_lmnn(self) -> bool:
        """Whether the penalties allow a metric in which LMNN learns nothing."""
        return all(math.inf in self.penalties(name, math.inf) for name in ("gamma0s", "gammas"))

    @property
    def allows_diagonal(self) -> bool:
        """Whether the final model is a blend that may measure by diagonal metrics."""
        return "decision" in self.free and self.may_skip_lmnn and self.given["n_components"] is None

    def allows(self, candidate: Candidate) -> bool:
        """Return whether the candidate may be part of the final model. Others only guide the search."""
        metric = candidate.metric
        if metric.is_diagonal:
            return self.allows_diagonal
        return self.may_skip_lmnn or metric.penalties != (math.inf, math.inf)

    def to_params(self, choice: BlendCandidate) -> dict[str, Any]:
        """Return the choice as `best_params_`. As in a grid search, fixed parameters are not repeated."""
        metric, blend = choice.metric, choice.blend
        chosen = {
            "scale": metric.scaling.scale,
            "n_neighbors": metric.n_neighbors,
            "reference": "pooled" if blend.rules[0].pooled else "auto",
        }
        return {
            **dict(zip(("gamma0", "gamma"), metric.penalties, strict=True)),
            "max_iter": self.given["max_iter"],
            "n_voters": None,
            **{name: value for name, value in chosen.items() if name in self.free},
            "diagonal": metric.scaling.diagonal,
            **write_blend(blend),
        }
