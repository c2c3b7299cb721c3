"""Checking `sample_weight` and `class_weight`, and storing them in `Labels`."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .containers import as_values
from .labels import Labels
from .values import key_among, keys_of, names_of

# The largest weight of a row or a penalty. A limit of arithmetic: the loss multiplies several weights, and
# their products must not overflow.
MAX_WEIGHT = 1e30
_ALLOWED = f"a number from 0 to {MAX_WEIGHT:g}"


def read_sample_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return `sample_weight` as floats of shape (n_rows,), checked. One number serves all rows."""
    try:
        weights = as_values(sample_weight).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers ({error}).") from None
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight must have one number for each of {n_rows} rows; it has shape {weights.shape}."
        )
    weights = np.broadcast_to(weights, n_rows)
    if not (allowed := (weights >= 0) & (weights <= MAX_WEIGHT)).all():
        row = allowed.argmin()
        raise ValueError(f"sample_weight is {weights[row]:g} in row {row}, where {_ALLOWED} is needed.")
    return weights


def with_sample_weights(labels: Labels, sample_weight: Any) -> Labels:
    """Return the labels with each entry's sample weight taken from its row. None changes nothing."""
    if sample_weight is None:
        return labels
    weights = read_sample_weights(sample_weight, labels.n_rows)
    if not weights[labels.rows].any():
        raise ValueError("sample_weight is zero in every labelled row.")
    return replace(labels, sample_weights=weights[labels.rows])


def with_class_weights(labels: Labels, class_weight: Any) -> Labels:
    """Return the labels with class weights that replace any earlier ones.

    `class_weight` is None, "balanced", a mapping from classes to weights, or a mapping from tasks to such
    mappings.
    """
    if class_weight is None:
        return labels if labels.class_weights is None else replace(labels, class_weights=None)
    if isinstance(class_weight, Mapping):
        mappings = enumerate(_mappings_by_task(labels, class_weight))
        parts = [_mapped_weights(labels, task, mapping) for task, mapping in mappings]
    else:
        parts = [_balanced_weights(labels, task) for task in range(len(labels.tasks))]
    weighted = replace(labels, class_weights=np.concatenate(parts))
    if len(labels.rows) and not len(weighted.without_zero_weights.rows):
        raise ValueError("class_weight leaves every row with a weight of zero.")
    return weighted


def _balanced_weights(labels: Labels, task: int) -> Array:
    """Return a factor for each of the task's entries, so that its classes get equal shares of its weight."""
    codes, given = labels.codes_of(task), labels.sample_weights
    totals = np.bincount(codes, None if given is None else given[labels.entries_of(task)])
    share = totals.sum() / max(np.count_nonzero(totals), 1)
    return share / np.where(totals > 0, totals, np.inf)[codes]


def _is_by_task(class_weight: Mapping[Any, Any]) -> bool:
    """Return whether the keys of `class_weight` are tasks, and not classes."""
    return bool(class_weight) and all(isinstance(value, Mapping) for value in class_weight.values())


def _mappings_by_task(labels: Labels, class_weight: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    """Return a mapping from classes to weights for each task."""
    if not _is_by_task(class_weight):
        return [class_weight] * len(labels.tasks)
    named = {key_among(labels.tasks, task): mapping for task, mapping in class_weight.items()}
    return [named.get(key, {}) for key in labels.task_keys]


def _mapped_weights(labels: Labels, task: int, class_weight: Mapping[Any, Any]) -> Array:
    """Return the weight of the class of each of the task's entries. A class that is not named gets 1."""
    for name, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) <= MAX_WEIGHT:
            raise ValueError(f"class_weight gives {name!r} the weight {weight!r}, not {_ALLOWED}.")
    classes = labels.classes[labels.column(task)]
    named = {key_among(classes, name): float(weight) for name, weight in class_weight.items()}
    return np.array([named.get(key, 1.0) for key in keys_of(classes)])[labels.codes_of(task)]


def require_known_classes(labels: Labels, class_weight: Any) -> None:
    """Raise a ValueError if a mapping `class_weight` seems to misspell a class or a task.

    A mapping may name classes that are yet to come. But if it also leaves out one that is present, the
    unknown name is more likely a mistake. scikit-learn has the same rule.
    """
    if not isinstance(class_weight, Mapping):
        return
    if not _is_by_task(class_weight):
        _require_known(class_weight, labels.classes, "class")
        return
    _require_known(class_weight, [labels.tasks], "task")
    for task, mapping in enumerate(_mappings_by_task(labels, class_weight)):
        _require_known(mapping, [labels.classes[labels.column(task)]], "class")


def _require_known(mapping: Mapping[Any, Any], columns: list[Array], kind: str) -> None:
    """Apply that rule to one mapping. `columns` holds arrays of the names that are present."""
    present = {key for names in columns for key in keys_of(names)}
    keys = {name: {key_among(names, name) for names in columns} for name in mapping}
    unknown = [name for name in mapping if not keys[name] & present]
    if unknown and present.difference(*keys.values()):
        listing = [name for names in columns for name in names_of(names[:20])][:20]
        raise ValueError(f"class_weight names the {kind} {unknown[0]!r}, which is not among {listing}.")
