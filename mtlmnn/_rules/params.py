"""Reading a `Blend` from the parameters of `MultiTaskLMNNClassifier`, and writing one back as parameters."""

import pickle
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._preprocessing.scalers import TRANSFORMS
from . import RULES
from .base import Hyperparameter, Rule, ScalingParams
from .blend import Blend
from .calibration import Calibrator

# Rounds of learning column weights. More only cost time.
DIAGONAL = Hyperparameter(0, 10, is_integer=True)

# Rules that share the name of a parameter share its limits.
_LIMITS = {name: limits for rule in RULES.values() for name, limits in rule.hyperparameters.items()}
# What an entry of `blend` takes from the classifier unless it has its own.
_INHERITED = (*_LIMITS, "reference", "calibration")
_ENTRY_KEYS = ("decision", "weight", *_INHERITED, "scale", "diagonal")
_PARAMETERS = (
    "decision",
    "n_neighbors",
    "push_weight",
    "blend",
    "temperature",
    "rare_class_rows",
    "near_copies",
    *_INHERITED,
)
_NOT_FOR_2D_Y = "has no meaning for a 2-D y, whose columns label the same rows."


def read_blend(params: Mapping[str, Any], multi_label: bool) -> Blend:
    """Return the blend that the classifier's parameters describe, after checking them.

    A parameter that is None or missing takes the rule's default.
    """
    values = list(map(params.get, _PARAMETERS))
    # Checking would take a third of the time of one row's answer. A list can change in place, so the cache
    # goes by the values' bytes.
    try:
        pickled = pickle.dumps(values)
    except (pickle.PicklingError, TypeError, AttributeError):
        return _read_blend(multi_label, values)
    return _read_pickled(multi_label, pickled)


@lru_cache
def _read_pickled(multi_label: bool, pickled: bytes) -> Blend:
    return _read_blend(multi_label, pickle.loads(pickled))


def _read_blend(multi_label: bool, values: list[Any]) -> Blend:
    params = dict(zip(_PARAMETERS, values, strict=True))
    decision, entries = _check_choice(params["decision"], "decision", (*RULES, "blend")), params["blend"]
    if decision != "blend":
        rules = [_read_rule({"decision": decision}, params, multi_label, "")]
    elif isinstance(entries, Sequence) and entries and all(isinstance(entry, Mapping) for entry in entries):
        rules = [_read_rule(entry, params, multi_label, f" in blend[{i}]") for i, entry in enumerate(entries)]
    else:
        raise ValueError("decision='blend' needs blend, a list of mappings such as {'decision': 'soft'}.")
    if not any(rule.weight for rule in rules):
        raise ValueError("All the weights in blend are zero.")
    temperature = 1.0 if params["temperature"] is None else params["temperature"]
    pair = (temperature, temperature) if isinstance(temperature, Real) else temperature
    near_copies = (0, 0) if params["near_copies"] is None else params["near_copies"]
    return Blend(
        tuple(rule for rule in rules if rule.weight),
        _check_numbers(pair, 2, "temperature", Hyperparameter(0.01, 100)),
        int(_check_number(params["rare_class_rows"] or 0, "rare_class_rows", Hyperparameter(0, 100))),
        _check_numbers(near_copies, 2, "near_copies", Hyperparameter(0, 1)),
    )


def is_pooled(reference: Any, multi_label: bool, where: str = "") -> bool:
    """Return whether a value of the parameter `reference` is "pooled", after checking it."""
    if _check_choice(reference, f"reference{where}", ("auto", "own", "pooled")) == "pooled" and multi_label:
        raise ValueError(f"reference='pooled'{where} {_NOT_FOR_2D_Y}")
    return reference == "pooled"


def _read_rule(entry: Mapping[str, Any], params: Mapping[str, Any], multi_label: bool, where: str) -> Rule:
    """`where` tells an error's reader which entry of `blend` is meant."""
    if unknown := [key for key in entry if key not in _ENTRY_KEYS]:
        raise ValueError(f"There is no setting {unknown[0]!r}{where}; there are {', '.join(_ENTRY_KEYS)}.")
    given = {name: params[name] for name in _INHERITED} | dict(entry)
    rule_type = RULES[_check_choice(given.get("decision"), f"decision{where}", tuple(RULES))]
    pooled = is_pooled(given["reference"], multi_label, where)
    limits = _LIMITS | {"weight": Hyperparameter(0, 1e30), "diagonal": DIAGONAL}
    numbers = {"borrow": 0.9 * pooled, "weight": 1.0, "diagonal": 0} | {
        name: _check_number(given[name], name + where, limits[name])
        for name in limits
        if given.get(name) is not None
    }
    if numbers["borrow"] and multi_label:
        raise ValueError(f"borrow={numbers['borrow']:g}{where} {_NOT_FOR_2D_Y}")
    fields: dict[str, Any] = {name: numbers[name] for name in rule_type.hyperparameters if name in numbers}
    if "scale" in entry or "diagonal" in entry:
        scale = _check_choice(entry.get("scale", "auto"), f"scale{where}", tuple(TRANSFORMS))
        fields["scaling"] = ScalingParams(scale, int(numbers["diagonal"]))
    if given["calibration"] is not None:
        slopes = _check_numbers(given["calibration"], 3, f"calibration{where}", Hyperparameter(-1e6, 1e6))
        fields["calibration"] = Calibrator(*slopes)
    return rule_type(
        n_neighbors=params["n_neighbors"],
        push_weight=params["push_weight"],
        pooled=pooled,
        adapts=given["reference"] == "auto" and not multi_label and given["borrow"] != 0,
        weight=numbers["weight"],
        **fields,
    )


def write_blend(blend: Blend) -> dict[str, Any]:
    """Return the parameters that `read_blend` turns into this blend, apart from `reference`."""

    def write_rule(rule: Rule) -> dict[str, Any]:
        return {
            "decision": rule.name,
            **rule.params,
            **({"borrow": None} if rule.adapts and rule.params.get("borrow") == 0 else {}),
            "calibration": rule.calibration and list(rule.calibration),
        }

    params = write_rule(blend.rules[0])
    if len(blend.rules) > 1:
        entries = [
            {"weight": rule.weight, **write_rule(rule), **(rule.scaling._asdict() if rule.scaling else {})}
            for rule in blend.rules
        ]
        params = {"decision": "blend", "blend": entries}
    seen, unseen = blend.temperature
    if (seen, unseen) != (1, 1):
        params["temperature"] = seen if seen == unseen else [seen, unseen]
    return params


def _check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> Any:
    if not ((value is None or isinstance(value, str)) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def _check_number(value: Any, name: str, limits: Hyperparameter) -> float:
    plain = value.item() if isinstance(value, np.generic) else value
    if not (
        isinstance(value, Integral if limits.is_integer else Real) and limits.low <= plain <= limits.high
    ):
        kind = "a whole number" if limits.is_integer else "a number"
        raise ValueError(f"{name} must be {kind} from {limits.low:g} to {limits.high:g}, got {value!r}.")
    return int(plain) if limits.is_integer else float(plain)


def _check_numbers(values: Any, count: int, name: str, limits: Hyperparameter) -> tuple[float, ...]:
    if not (isinstance(values, Sequence | np.ndarray) and len(values) == count):
        raise ValueError(f"{name} must be {count} numbers, got {values!r}.")
    return tuple(_check_number(value, name, limits) for value in values)
