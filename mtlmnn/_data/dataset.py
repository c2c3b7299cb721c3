"""Rows with their labels, as a fit takes them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _kernels
from .._utils.arrays import Array
from .containers import as_values
from .labels import Labels
from .sparse_rows import SparseRows, row_hashes, stack_rows
from .values import encode, names_of, union


@dataclass(frozen=True)
class Dataset:
    """A checked feature matrix and its labels.

    The rows may be dense, sparse or on a cluster. All three kinds have a `shape`, a `dtype` and a length, and
    `survey` and `summarise` work on each, so that a fit can be planned before it holds any rows.
    """

    X: Any  # (n_rows, n_features): an array, `SparseRows`, or `RemoteRows` for rows on a cluster
    labels: Labels
    source: Any = None  # the X that the user gave, whose memory this X may share
    groups: Any = None  # the `groups` argument, for the first rows or for all

    @property
    def is_local(self) -> bool:
        """Whether the rows are in this process, and not on a cluster."""
        return isinstance(self.X, np.ndarray | SparseRows)

    def survey(self, threads: int) -> tuple[Array, Array | None]:
        """Return a hash of each row, in shape (n_rows,), and each column's minimum and maximum.

        Those extremes have shape (2, n_features). They are None for sparse rows, which are never clipped.
        """
        if isinstance(self.X, SparseRows):
            return row_hashes(self.X), None
        return _kernels.survey_rows(_kernels.Rows(self.X), threads) if self.is_local else self.X.survey

    def summarise(self, rows: Array, function: Callable[[Array], Any]) -> Any:
        """Return `function(X[rows])` for a few ascending `rows`, computed wherever X is."""
        return function(self.X[rows]) if self.is_local else self.X.summarise(rows, function)

    @property
    def group_codes(self) -> Array | None:
        """The `groups` as integers."""
        return None if self.groups is None else encode(as_values(self.groups).ravel())[1]

    def appended_to(self, earlier: "Dataset") -> "Dataset":
        """Return the `earlier` rows, with their labels and groups, followed by these."""
        labels = Labels.joined([earlier.labels, self.labels])
        return Dataset(stack_rows([earlier.X, self.X]), labels, None, earlier.groups)

    def only(self, labels: Labels) -> "Dataset":
        """Return just the rows that have an entry in `labels`, which is a subset of this one's."""
        if len(rows := labels.labelled_rows) == labels.n_rows:
            return replace(self, labels=labels)
        groups = None if (codes := self.group_codes) is None else codes[rows[rows < len(codes)]]
        return Dataset(self.X[rows], labels.compacted(), None, groups)

    def with_classes(self, classes: Any) -> "Dataset":
        """Return the same rows with `classes` added to the known classes, though no row has them yet.

        For a 2-D y, `classes` holds a list for each column.
        """
        labels, n_columns = self.labels, len(self.labels.classes)
        announced = [union([as_values(names)]) for names in (classes if labels.multi_label else [classes])]
        if len(announced) != n_columns:
            raise ValueError(f"classes must have one list for each of the {n_columns} columns of y.")
        no_rows = replace(labels.without_entries(), classes=announced, n_rows=0, origins=None)
        return replace(self, labels=Labels.joined([no_rows, labels]))

    def require_classes(self) -> None:
        """Raise a ValueError if a column of y has no labels, if none has two classes, or for amounts."""
        labels = self.labels
        for task, classes in zip(names_of(labels.tasks), labels.classes, strict=False):
            if len(classes) == 0:
                raise ValueError(f"Column {task!r} of y has no labels at all.")
        if max(len(classes) for classes in labels.classes) < 2:
            rows = "1 sample" if labels.n_rows == 1 else f"{labels.n_rows} samples"
            raise ValueError(f"y has only one class, in {rows}; at least two classes are needed.")
        if (classes := labels.classes[0]).dtype.kind not in "iuf":
            return
        found = f"y has {len(classes):,} different numbers in {labels.n_rows:,} rows"
        if are_amounts(classes, np.bincount(labels.codes[labels.entries_in(0)])):
            advice = "Use MultiTaskKernelRegressor to predict those, or if they name classes, make them text."
            raise ValueError(f"{found}, which are amounts. {advice}")
        # Labels that count from 0 or 1 without a break are classes, however few rows each has.
        if 2 * len(classes) > labels.n_rows > 20 and classes[-1] > len(classes):
            advice = "Here each is a class of its own. If they are amounts, use MultiTaskKernelRegressor."
            warnings.warn(f"{found}. {advice}", stacklevel=2)


def are_amounts(values: Array, counts: Array) -> bool:
    """Return whether ascending distinct numbers, of which there are so many rows each, are plainly amounts.

    Classes are mostly numbered in a run, in which a sample leaves only short gaps. Other numbers are amounts
    if most rows have one to themselves, or if there are many and their density changes smoothly along them.
    The thresholds were chosen by judgement.
    """
    if len(values) <= 20 or (np.diff(values).max() <= 8 and not (values % 1).any()):
        return False
    densities = np.log(counts[1:].clip(1) / np.diff(values.astype(np.float64)).clip(1e-300))
    densities -= densities.mean()
    correlation = densities[1:] @ densities[:-1] / (densities @ densities + 1)
    return bool(2 * np.sum(counts == 1) > counts.sum() or (len(values) >= 100 and correlation > 0.25))
