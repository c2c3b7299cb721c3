"""Reading `sample_weight` and `class_weight`."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .containers import as_values
from .labels import Labels
from .values import key_among, keys_of, names_of

# A triple counts for a product of weights, which must not overflow.
_LARGEST = 1e30
_ALLOWED = f"a number from 0 to {_LARGEST:g}"


def read_sample_weights(sample_weight: Any, n_rows: int) -> Array:
    try:
        weights = as_values(sample_weight).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers ({error}).") from None
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight must have one number for each of {n_rows} rows; it has shape {weights.shape}."
        )
    weights = np.broadcast_to(weights, n_rows)
    if not (allowed := (weights >= 0) & (weights <= _LARGEST)).all():
        row = allowed.argmin()
        raise ValueError(f"sample_weight is {weights[row]:g} in row {row}, where {_ALLOWED} is needed.")
    return weights


def with_sample_weights(labels: Labels, sample_weight: Any) -> Labels:
    if sample_weight is None:
        return labels
    weights = read_sample_weights(sample_weight, labels.n_rows)
    if not weights[labels.rows].any():
        raise ValueError("sample_weight is zero in every labelled row.")
    return replace(labels, sample_weights=weights[labels.rows])


def with_class_weights(labels: Labels, class_weight: Any) -> Labels:
    if class_weight is None:
        return labels if labels.class_weights is None else replace(labels, class_weights=None)
    if isinstance(class_weight, Mapping):
        by_task = zip(_mappings_by_task(labels, class_weight), range(len(labels.tasks)), strict=True)
        parts = [_looked_up(own, labels.classes[labels.column(t)])[labels.codes_of(t)] for own, t in by_task]
    else:
        parts = [_balanced(labels, task) for task in range(len(labels.tasks))]
    weighted = replace(labels, class_weights=np.concatenate(parts))
    if len(labels.rows) and not len(weighted.counted.rows):
        raise ValueError("class_weight leaves every row with a weight of zero.")
    return weighted


def _balanced(labels: Labels, task: int) -> Array:
    """Factors that give the task's classes equal shares of its weight."""
    codes, given = labels.codes_of(task), labels.sample_weights
    totals = np.bincount(codes, None if given is None else given[labels.entries_of(task)])
    share = totals.sum() / max(np.count_nonzero(totals), 1)
    return share / np.where(totals > 0, totals, np.inf)[codes]


def _names_tasks(class_weight: Mapping[Any, Any]) -> bool:
    return bool(class_weight) and all(isinstance(own, Mapping) for own in class_weight.values())


def _mappings_by_task(labels: Labels, class_weight: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    if not _names_tasks(class_weight):
        return [class_weight] * len(labels.tasks)
    named = {key_among(labels.tasks, task): own for task, own in class_weight.items()}
    return [named.get(key, {}) for key in labels.task_keys]


def _looked_up(class_weight: Mapping[Any, Any], classes: Array) -> Array:
    for name, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) <= _LARGEST:
            raise ValueError(f"class_weight gives {name!r} the weight {weight!r}, not {_ALLOWED}.")
    named = {key_among(classes, name): float(weight) for name, weight in class_weight.items()}
    return np.array([named.get(key, 1.0) for key in keys_of(classes)])


def require_known_classes(labels: Labels, class_weight: Any) -> None:
    """A mapping may name what is yet to come, but if it also leaves out what is here, it is misspelt."""
    if not isinstance(class_weight, Mapping):
        return
    if not _names_tasks(class_weight):
        _require_known(class_weight, labels.classes, "class")
        return
    _require_known(class_weight, [labels.tasks], "task")
    for task, own in enumerate(_mappings_by_task(labels, class_weight)):
        _require_known(own, [labels.classes[labels.column(task)]], "class")


def _require_known(mapping: Mapping[Any, Any], columns: list[Array], kind: str) -> None:
    present = {key for names in columns for key in keys_of(names)}
    keys = {name: {key_among(names, name) for names in columns} for name in mapping}
    unknown = [name for name, own in keys.items() if not own & present]
    if unknown and present.difference(*keys.values()):
        listing = [name for names in columns for name in names_of(names[:20])][:20]
        raise ValueError(f"class_weight names the {kind} {unknown[0]!r}, which is not among {listing}.")
