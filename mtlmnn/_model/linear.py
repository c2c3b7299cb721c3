"""What a fit of MultiTaskSVC leaves. docs/model-file.md describes its state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.labels import Vocabulary
from .._data.values import places_in, union
from .._utils.arrays import Array


@dataclass(frozen=True)
class LinearModel:
    """Weights have a row for each of `all_classes`, and `task_coef` has such a matrix for each task."""

    labels: Vocabulary
    task_classes: list[Array]
    shared_coef: Array
    shared_intercept: Array
    task_coef: Array
    task_intercept: Array
    n_iter: int

    @cached_property
    def all_classes(self) -> Array:
        return union(self.labels.classes)

    def scores(self, X: Array, task: int | None) -> Array:
        """A score for each class of the task's column of y. A class that the task lacks scores lowest."""
        coef, intercept = self.shared_coef, self.shared_intercept
        classes = self.labels.classes[self.labels.column(task)]
        if task is not None:
            coef, intercept = coef + self.task_coef[task], intercept + self.task_intercept[task]
        places = places_in(self.all_classes, classes)
        scores = X @ coef[places].T + intercept[places]
        if task is not None and (lacking := places_in(self.task_classes[task], classes) < 0).any():
            # scikit-learn needs finite scores, whose sign says whether the class is on.
            if len(self.task_classes[task]) == 1:
                np.maximum(scores, 1, out=scores)
            scores[:, lacking] = 2 * scores[:, ~lacking].min(axis=1, initial=0, keepdims=True) - 1
        return scores

    def to_state(self) -> dict[str, Any]:
        return {
            "labels": self.labels.to_state(),
            "task_classes": self.task_classes,
            **{name: getattr(self, name) for name in _WEIGHTS},
            "n_iter": self.n_iter,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "LinearModel":
        weights = {name: state[name] for name in _WEIGHTS}
        return cls(
            Vocabulary.from_state(state["labels"]), state["task_classes"], **weights, n_iter=state["n_iter"]
        )


_WEIGHTS = ("shared_coef", "shared_intercept", "task_coef", "task_intercept")
