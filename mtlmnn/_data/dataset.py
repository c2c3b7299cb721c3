"""Rows with their labels, as a fit takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .containers import as_values
from .labels import Labels
from .sparse_rows import SparseRows, stacked
from .values import names_of, union


@dataclass(frozen=True)
class Dataset:
    X: Array  # or `SparseRows`; on a cluster, a stand-in with its `shape`
    labels: Labels
    source: Any = None  # the X that the user gave, while these are still its rows
    groups: Any = None  # for a splitter

    @property
    def is_local(self) -> bool:
        return isinstance(self.X, np.ndarray | SparseRows)

    def after(self, batches: Sequence[Array], labels: Labels) -> "Dataset":
        """Earlier rows with their labels, followed by these."""
        return Dataset(stacked([*batches, self.X]), Labels.joined([labels, self.labels]))

    def announcing(self, classes: Any) -> "Dataset":
        """The same rows, with the names of classes that are yet to come."""
        labels = self.labels
        announced = [union([as_values(own)]) for own in (classes if labels.multi_label else [classes])]
        if len(announced) != len(labels.classes):
            raise ValueError(
                f"classes must have one list for each of the {len(labels.classes)} columns of y."
            )
        no_rows = replace(labels.names_only(), classes=announced, n_rows=0, origins=None)
        return replace(self, labels=Labels.joined([no_rows, labels]))

    def require_classes(self) -> None:
        """Refuses data from which there is nothing to learn."""
        labels = self.labels
        for task, classes in zip(names_of(labels.tasks), labels.classes, strict=False):
            if len(classes) == 0:
                raise ValueError(f"Column {task!r} of y has no labels at all.")
        if max(len(classes) for classes in labels.classes) < 2:
            rows = "1 sample" if labels.n_rows == 1 else f"{labels.n_rows} samples"
            raise ValueError(f"y has only one class, in {rows}; at least two classes are needed.")
