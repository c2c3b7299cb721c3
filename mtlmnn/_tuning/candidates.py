"""What a search may choose among, and a choice as parameters of `MultiTaskLMNNClassifier`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._model.blend.recipe import KERNELS, SOFT, Columns, Member
from .._rules import RULES


class View(NamedTuple):
    """How a metric is made. A blend may have any number of `light` ones, and one other."""

    columns: Columns
    n_neighbors: int
    gamma0: float = math.inf
    gamma: Any = math.inf  # a mapping goes as a tuple of its items
    light: bool = True  # if it only transforms and weighs the columns

    def joins(self, other: "View") -> bool:
        return self.light or other.light or self == other

    @property
    def weights(self) -> tuple[float, Any]:
        return self.gamma0, dict(self.gamma) if isinstance(self.gamma, tuple) else self.gamma


class Candidate(NamedTuple):
    view: View
    member: Member

    def under(self, view: View) -> "Candidate":
        return Candidate(view, self.member)

    def with_settings(self, **settings: Any) -> "Candidate":
        return Candidate(self.view, replace(self.member, **settings))


class Choice(NamedTuple):
    """Calibrated and weighted candidates, the heaviest first."""

    candidates: tuple[Candidate, ...]
    temperature: tuple[float, ...] = (1.0, 1.0)

    @property
    def view(self) -> View:
        """That of the model's own metric."""
        views = [candidate.view for candidate in self.candidates]
        return next((view for view in views if not view.light), views[0])

    @property
    def members(self) -> tuple[Member, ...]:
        return tuple(
            member if view == self.view else replace(member, columns=view.columns)
            for view, member in self.candidates
        )


@dataclass(frozen=True)
class Options:
    """The CV class's parameters. Those that it is to choose are in `free`."""

    given: Mapping[str, Any]
    free: frozenset[str]

    @classmethod
    def read(cls, parameters: Mapping[str, Any]) -> "Options":
        free = (name for name, value in parameters.items() if isinstance(value, str) and value == "auto")
        return cls(parameters, frozenset(free))

    def get(self, name: str, first: Any) -> Any:
        """The given value, or else the one to try first."""
        return first if name in self.free else self.given[name]

    def weights(self, name: str, first: float) -> Sequence[Any]:
        return [tuple(own.items()) if isinstance(own, Mapping) else own for own in self.get(name, [first])]

    @property
    def may_decline(self) -> bool:
        """Whether LMNN may be left out."""
        return all(math.inf in self.weights(name, math.inf) for name in ("gamma0s", "gammas"))

    @property
    def allows_light(self) -> bool:
        return self.may_decline and self.given["n_components"] is None and self.given["decision"] not in RULES

    def allows(self, candidate: Candidate) -> bool:
        """Others are tried only to find the way."""
        return self.allows_light or not candidate.view.light

    def parameters(self, choice: Choice) -> dict[str, Any]:
        """As in a grid search, what was given is not repeated, apart from what makes up the rule."""
        view, members = choice.view, choice.members
        gamma0, gamma = view.weights
        chosen = {
            "scale": view.columns.scale,
            "n_neighbors": view.n_neighbors,
            "reference": "pooled" if members[0].pooled else "own",
        }
        rule = _rule(members[0])
        if len(members) > 1:
            rule = {"decision": "blend", "blend": [_entry(member) for member in members]}
        seen, unseen = choice.temperature
        if (seen, unseen) != (1, 1):
            rule["temperature"] = seen if seen == unseen else [seen, unseen]
        return {
            "gamma0": gamma0,
            "gamma": gamma,
            "max_iter": self.given["max_iter"],
            "n_voters": None,
            **{name: value for name, value in chosen.items() if name in self.free},
            "diagonal": view.columns.diagonal,
            **rule,
        }


def _rule(member: Member) -> dict[str, Any]:
    names = ["n_voters"]
    if member.decision in (SOFT, *KERNELS):
        names = ["bandwidth", *["ridge"] * (member.decision in KERNELS), "borrow"]
    settings = {name: getattr(member, name) for name in ("decision", *names)}
    return settings | {"calibration": member.calibration and list(member.calibration)}


def _entry(member: Member) -> dict[str, Any]:
    return {"weight": member.weight, **_rule(member), **(member.columns._asdict() if member.columns else {})}
