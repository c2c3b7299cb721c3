"""The fitted state of `MultiTaskSVC`."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from .._data.labels import Vocabulary
from .._data.values import places_in, union
from .._utils.arrays import Array


@dataclass(frozen=True)
class LinearModel:
    """One-vs-rest linear classifiers. A task's weights are the shared ones plus its own.

    Weights have a row for each of `all_classes`. The names of the fields are part of the model file's format,
    which docs/file-formats.md describes.
    """

    labels: Vocabulary
    task_classes: list[Array]  # the classes of which each task had rows
    shared_coef: Array  # (n_classes, n_features)
    shared_intercept: Array  # (n_classes,)
    task_coef: Array  # (n_tasks, n_classes, n_features)
    task_intercept: Array  # (n_tasks, n_classes)
    n_iter: int  # the most iterations that liblinear took for any class

    @cached_property
    def all_classes(self) -> Array:
        """The sorted classes of all columns of y together."""
        return union(self.labels.classes)

    def scores(self, X: Array, task: int | None) -> Array:
        """Return a score for each row of X and each class of the task's column of y, as (n_rows, n_classes).

        A `task` of None uses the shared weights alone. A class of which the task had no rows scores lowest.
        """
        coef, intercept = self.shared_coef, self.shared_intercept
        classes = self.labels.classes[self.labels.column(task)]
        if task is not None:
            coef, intercept = coef + self.task_coef[task], intercept + self.task_intercept[task]
        places = places_in(self.all_classes, classes)
        scores = X @ coef[places].T + intercept[places]
        if task is not None and (lacking := places_in(self.task_classes[task], classes) < 0).any():
            # scikit-learn needs finite scores, and reads a positive one as a vote for its class.
            if len(self.task_classes[task]) == 1:
                np.maximum(scores, 1, out=scores)
            scores[:, lacking] = 2 * scores[:, ~lacking].min(axis=1, initial=0, keepdims=True) - 1
        return scores

    def to_state(self) -> dict[str, Any]:
        """Return the fields as a dict, for a model file."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"labels": self.labels.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "LinearModel":
        """Rebuild a model from the result of `to_state`."""
        values = {field.name: state[field.name] for field in fields(cls)}
        return cls(**values | {"labels": Vocabulary.from_state(state["labels"])})
