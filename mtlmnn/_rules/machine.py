"""A fitted kernel rule, or *machine*, as a model stores it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.labels import Labels
from .._utils.arrays import Array
from .base import RuleKey


@dataclass(frozen=True, eq=False)
class DualCoefs:
    """One term of the scores of `classes`: `offsets + coefficients @ kernel values with the rows`."""

    rows: Array  # of shape (n_rows,), numbers of stored rows
    rate: float  # as `KernelRule.kernel` takes it
    classes: Array  # of shape (n_classes,), codes
    coefficients: Array  # of shape (n_classes, n_rows), in the precision to compute the term in
    offsets: Array  # of shape (n_classes,)

    def __post_init__(self) -> None:
        """The kernels read these two as they lie in memory."""
        object.__setattr__(
            self, "classes", np.ascontiguousarray(self.classes).astype(np.intp, casting="same_kind")
        )
        object.__setattr__(self, "coefficients", np.ascontiguousarray(self.coefficients))

    @cached_property
    def rows_key(self) -> tuple[bytes, Any]:
        """What terms have in common if one set of distances can serve them."""
        return self.rows.tobytes(), self.coefficients.dtype

    def to_state(self) -> dict[str, Any]:
        """Return the plain values of a model file."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def is_valid(self, n_stored: int, n_classes: int) -> bool:
        """Return whether values from a file fit together, and fit so many stored rows and classes."""
        indices = (self.rows, n_stored), (self.classes, n_classes)
        return (
            self.coefficients.shape
            == self.classes.shape + self.rows.shape
            == (len(self.offsets), len(self.rows))
            and self.offsets.ndim == 1
            and all(part.dtype.kind == "i" and ((part >= 0) & (part < end)).all() for part, end in indices)
            and all(
                part.dtype in (np.float32, np.float64) and np.isfinite(part).all()
                for part in (self.coefficients, self.offsets)
            )
            and 0 <= self.rate < np.inf
        )


@dataclass(frozen=True)
class KernelRidge:
    """A fitted kernel rule: a shared term, unless the tasks borrow nothing, and a term for each task."""

    shared: DualCoefs | None
    tasks: dict[Any, DualCoefs]  # by the keys of the tasks that have rows
    intercept: float

    @property
    def nbytes(self) -> int:
        """Its size in the cache."""
        return sum(coefs.coefficients.nbytes for coefs in (self.shared, *self.tasks.values()) if coefs)

    @cached_property
    def starts(self) -> dict[Any, int]:
        """For the tasks that were solved along with the shared term, where their rows begin in its rows."""
        shared, starts, end = self.shared, {}, 0
        for key, coefs in self.tasks.items():
            start, end = end, end + len(coefs.rows)
            if shared and coefs.rows_key == (shared.rows[start:end].tobytes(), shared.coefficients.dtype):
                starts[key] = start
        return starts

    def recoded(self, new_codes: Array) -> "KernelRidge":
        """Return the same machine for classes whose codes have changed to these."""
        tasks = {key: replace(coefs, classes=new_codes[coefs.classes]) for key, coefs in self.tasks.items()}
        shared = self.shared and replace(self.shared, classes=new_codes[self.shared.classes])
        return replace(self, shared=shared, tasks=tasks)

    def is_valid(self, key: RuleKey, labels: Labels) -> bool:
        """Return whether a machine from a file fits its settings and the model's weighted labels."""
        places = {name: place for place, name in enumerate(labels.task_keys) if labels.sizes[place]}
        if not self.tasks.keys() <= places.keys() or (self.shared is None) != (
            dict(key.params)["borrow"] == 0
        ):
            return False
        return all(
            coefs.is_valid(labels.n_rows, len(labels.classes[labels.column(places.get(name))]))
            for name, coefs in [(None, self.shared), *self.tasks.items()]
            if coefs
        )

    def to_state(self) -> dict[str, Any]:
        """Return the plain values of a model file."""
        return {
            "shared": self.shared and self.shared.to_state(),
            "task_parts": [{"task": key, "part": coefs.to_state()} for key, coefs in self.tasks.items()],
            "intercept": self.intercept,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "KernelRidge":
        """Return the machine that `to_state` has described."""
        tasks = {entry["task"]: DualCoefs(**entry["part"]) for entry in state["task_parts"]}
        return cls(
            state["shared"] and DualCoefs(**state["shared"]), tasks, float(state.get("intercept", 0.1))
        )
