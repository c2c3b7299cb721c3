"""The settings that decide how a fitted metric answers, checked and with their defaults filled in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..._preprocessing.scalers import TRANSFORMS
from ..._rules import RULES, Rule

KERNELS = ("gaussian", "laplace")
SOFT = "soft"
DECISIONS = (*sorted(RULES), SOFT, *KERNELS)
RIDGE = 0.1
MOST_DIAGONAL_ROUNDS = 10

RULE_DEFAULTS = {
    "n_voters": None,
    "reference": "own",
    "bandwidth": None,
    "ridge": RIDGE,
    "borrow": None,
    "calibration": None,
    "blend": None,
    "temperature": 1.0,
}

_SETTINGS = ("decision", "n_neighbors", "push_weight", *RULE_DEFAULTS)
_IMMUTABLE = frozenset({str, int, float, type(None)})
_INHERITED = ("bandwidth", "ridge", "borrow", "n_voters", "reference", "calibration")
_NOT_FOR_SEVERAL_LABELS = "has no meaning for a 2-D y, whose columns label the same rows."
_KEYS = ("decision", "weight", *_INHERITED, "scale", "diagonal")


class Columns(NamedTuple):
    """A metric that only transforms and weighs the columns."""

    scale: str | None
    diagonal: int


@dataclass(frozen=True)
class Member:
    decision: str
    bandwidth: float
    ridge: float
    borrow: float
    n_voters: int
    pooled: bool
    calibration: tuple[float, ...] | None = None
    weight: float = 1.0
    columns: Columns | None = None  # None for the model's learned metric

    @property
    def borrows(self) -> bool:
        return self.pooled if self.decision in RULES else self.borrow > 0


@dataclass(frozen=True)
class Recipe:
    members: tuple[Member, ...]
    temperature: tuple[float, ...]  # for a task with rows, and for one without
    n_neighbors: int
    push_weight: float

    @staticmethod
    def read(settings: Mapping[str, Any], multi_label: bool) -> "Recipe":
        """From the parameters of `MultiTaskLMNNClassifier`."""
        values = [settings[name] for name in _SETTINGS]
        # Checking takes a twentieth of the time of one row's answer. A list could change in place.
        read = _read_once if _IMMUTABLE.issuperset(map(type, values)) else _read
        return read(multi_label, *values)

    @property
    def is_plain(self) -> bool:
        """Whether it is one of `RULES` under the learned metric, and nothing more."""
        first, *others = self.members
        untouched = first.calibration is None and first.columns is None and self.temperature == (1, 1)
        return first.decision in RULES and untouched and not others

    def rule(self, member: Member) -> Rule:
        return RULES[member.decision](member.n_voters, self.n_neighbors, self.push_weight)


def _read(multi_label: bool, *values: Any) -> Recipe:
    settings = dict(zip(_SETTINGS, values, strict=True))
    if _choice(settings["decision"], "decision", (*DECISIONS, "blend")) == "blend":
        members = _blend(settings, multi_label)
    else:
        members = [_member({"decision": settings["decision"]}, settings, multi_label, "")]
    given = settings["temperature"]
    temperature = _numbers((given, given) if isinstance(given, Real) else given, 2, "temperature", 0.01, 100)
    return Recipe(tuple(members), temperature, settings["n_neighbors"], settings["push_weight"])


_read_once = lru_cache(typed=True)(_read)


def is_pooled(reference: Any, multi_label: bool, where: str = "") -> bool:
    if _choice(reference, f"reference{where}", ("own", "pooled")) == "pooled" and multi_label:
        raise ValueError(f"reference='pooled'{where} {_NOT_FOR_SEVERAL_LABELS}")
    return reference == "pooled"


def _blend(settings: Mapping[str, Any], multi_label: bool) -> list[Member]:
    blend = settings["blend"]
    if not (isinstance(blend, Sequence) and blend and all(isinstance(own, Mapping) for own in blend)):
        raise ValueError("decision='blend' needs blend, a list of mappings such as {'decision': 'soft'}.")
    members = [_member(own, settings, multi_label, f" in blend[{place}]") for place, own in enumerate(blend)]
    if not any(member.weight for member in members):
        raise ValueError("All the weights in blend are zero.")
    return [member for member in members if member.weight]


def _member(own: Mapping[str, Any], settings: Mapping[str, Any], multi_label: bool, where: str) -> Member:
    if unknown := [key for key in own if key not in _KEYS]:
        raise ValueError(f"There is no setting {unknown[0]!r}{where}; there are {', '.join(_KEYS)}.")
    given = {name: settings[name] for name in _INHERITED} | dict(own)
    decision = _choice(given.get("decision"), f"decision{where}", DECISIONS)
    pooled = is_pooled(given["reference"], multi_label, where)

    def number(name: str, default: float, least: float, most: float, kind: type = Real) -> Any:
        value = default if given.get(name) is None else given[name]
        return _number(value, name + where, least, most, kind)

    if (borrow := number("borrow", 0.9 * pooled, 0, 1)) and multi_label:
        raise ValueError(f"borrow={borrow:g}{where} {_NOT_FOR_SEVERAL_LABELS}")
    columns, calibration = None, given["calibration"]
    if "scale" in own or "diagonal" in own:
        scale = _choice(own.get("scale", "auto"), f"scale{where}", tuple(TRANSFORMS))
        columns = Columns(scale, number("diagonal", 0, 0, MOST_DIAGONAL_ROUNDS, Integral))
    return Member(
        decision,
        number("bandwidth", 0.3 if decision == SOFT else 1, 1e-3, 100),
        number("ridge", RIDGE, 1e-8, 1e8),
        borrow,
        number("n_voters", settings["n_neighbors"], 1, math.inf, Integral),
        pooled,
        None if calibration is None else _numbers(calibration, 3, f"calibration{where}", -1e6, 1e6),
        number("weight", 1, 0, 1e30),
        columns,
    )


def _choice(value: Any, name: str, choices: tuple[Any, ...]) -> Any:
    if not ((value is None or isinstance(value, str)) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def _number(value: Any, name: str, least: float, most: float, kind: type = Real) -> Any:
    plain = value.item() if isinstance(value, np.generic) else value
    if not (isinstance(value, kind) and least <= plain <= most):
        what = "a whole number" if kind is Integral else "a number"
        raise ValueError(f"{name} must be {what} from {least:g} to {most:g}, got {value!r}.")
    return int(plain) if kind is Integral else float(plain)


def _numbers(value: Any, count: int, name: str, least: float, most: float) -> tuple[float, ...]:
    if not (isinstance(value, Sequence | np.ndarray) and len(value) == count):
        raise ValueError(f"{name} must be {count} numbers, got {value!r}.")
    return tuple(_number(own, name, least, most) for own in value)
