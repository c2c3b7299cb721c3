"""Answering by a recipe: each member's scores, calibrated and then averaged."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._data.labels import Labels, RowsByTask
from ..._metric.metric import Metric
from ..._metric.rows import StoredRows
from ..._metric.space import Space
from ..._utils.arrays import Array, batched_by_size, fill_rows
from ..._utils.blas import serial_blas
from ..._utils.cache import Cache
from .machine import Design, Machine
from .probabilities import Offers, calibrated, class_shares, normalised
from .recipe import KERNELS, SOFT, Columns, Member, Recipe
from .ridge import fit_machine
from .ruler import Ruler

# Queries are answered in slabs of about this many numbers.
_SLAB_ENTRIES = 1 << 21
_LEAST_WIDTH = 128

LearnColumns = Callable[[Columns], Space]


@dataclass(frozen=True)
class Fittings:
    """What a recipe's members have learned, beside the model's metric."""

    spaces: dict[Columns, Space] = field(default_factory=dict)
    machines: dict[Design, Machine] = field(default_factory=dict)

    def recoded(self, places: Array) -> "Fittings":
        return replace(self, machines={key: own.recoded(places) for key, own in self.machines.items()})

    def to_state(self) -> dict[str, Any]:
        return {
            "spaces": [{**key._asdict(), "space": space.to_state()} for key, space in self.spaces.items()],
            "machines": [machine.to_state() for machine in self.machines.values()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Fittings":
        return cls(
            {
                Columns(own["scale"], own["diagonal"]): Space.from_state(own["space"])
                for own in state["spaces"]
            },
            {machine.design: machine for machine in map(Machine.from_state, state["machines"])},
        )


def has_rows(labels: Labels, task: int | None) -> bool:
    if task is not None and len(labels.rows_of(task)):
        return True
    if labels.multi_label:
        raise ValueError(f"Task {labels.key_at(task)!r} has no labelled rows yet.")
    return False


def design_for(member: Member, labels: Labels, task: int | None) -> Design:
    """A task without rows has nothing but the others', even if they keep to their own."""
    return Design.of(member)._replace(borrow=member.borrow or float(not has_rows(labels, task)))


def member_scores(
    member: Member,
    recipe: Recipe,
    ruler: Ruler,
    machine: Callable[[Design], Machine],
    X: Array,
    groups: RowsByTask,
    threads: int,
) -> Array:
    """A row of scores for each row of X, before calibration."""
    if member.decision not in (SOFT, *KERNELS):
        return ruler.predictor.classify(X, groups, [recipe.rule(member)], member.pooled, threads)[0]
    X = ruler.columns(X)
    if member.decision == SOFT:
        ballot = ruler.ballot(X, groups, member.borrows, threads)
        return ballot.shares(member.bandwidth, member.borrow, threads)
    by_design: dict[Design, RowsByTask] = {}
    for task, rows in groups:
        by_design.setdefault(design_for(member, ruler.labels, task), []).append((task, rows))
    return np.add.reduce(
        [machine(design).scores(ruler, X, own, threads) for design, own in by_design.items()]
    )


class Panel:
    """What `fittings` lacks is fitted on demand, so that the settings of a rule may change after a fit."""

    def __init__(
        self,
        metric: Metric,
        stored: StoredRows,
        labels: Labels,
        cleaned: bool,
        fittings: Fittings,
        shares: list[Array] | None = None,
    ) -> None:
        self._shares = shares or class_shares(labels)
        self._labels, self._fittings, self.cache = labels.counted, fittings, Cache()
        self._ruler_of = partial(Ruler, stored=stored, labels=self._labels, cleaned=cleaned, cache=self.cache)
        self._rulers: dict[Columns | None, Ruler] = {None: self._ruler_of(metric)}
        self._offers = Offers(self._labels)
        self._n_tasks_with_rows = np.count_nonzero(self._labels.sizes)

    def ruler(self, columns: Columns | None, learn: LearnColumns) -> Ruler:
        if columns is not None and columns not in self._rulers:
            space = self._fittings.spaces.get(columns) or learn(columns)
            self._rulers[columns] = self._ruler_of(Metric.of_columns(space))
        return self._rulers[columns]

    def machine(self, design: Design, threads: int) -> Machine:
        stored = self._fittings.machines.get(design)
        if stored and len(stored.own) == self._n_tasks_with_rows:
            return stored

        def build() -> Machine:
            return fit_machine(design, self._rulers[design.columns], threads, stored)

        return self.cache.get(design, build, object())

    def fittings(self, recipe: Recipe, learn: LearnColumns, threads: int) -> Fittings:
        """All that the recipe needs for the tasks that have rows."""
        keys = [member.columns for member in recipe.members if member.columns]
        spaces = {key: self.ruler(key, learn).metric.space for key in keys}
        designs = [Design.of(member) for member in recipe.members if member.decision in KERNELS]
        return Fittings(spaces, {design: self.machine(design, threads) for design in designs})

    def classify(
        self,
        X: Array,
        groups: RowsByTask,
        recipe: Recipe,
        learn: LearnColumns,
        threads: int,
        reduce: Callable[[Array], Array] = np.asarray,
    ) -> Array:
        """`reduce` of the rows' class probabilities. All these tasks are of one column of y."""
        n_classes = len(self._labels.classes[self._labels.column(groups[0][0])])
        parts: list[tuple[Array, Array]] = []
        width = 0 if sparse.issparse(X) else X.shape[1]
        for rows, local in _slabs(groups, _SLAB_ENTRIES // max(width, n_classes, _LEAST_WIDTH) + 1):
            with serial_blas():
                answers = reduce(self._probabilities(X[rows], local, recipe, learn, threads))
            parts += [(rows[own], answers[own]) for _, own in local]
        return fill_rows(len(X), parts)

    def _probabilities(
        self, X: Array, groups: RowsByTask, recipe: Recipe, learn: LearnColumns, threads: int
    ) -> Array:
        sizes, machine = [len(rows) for _, rows in groups], partial(self.machine, threads=threads)
        unseen = np.repeat([not has_rows(self._labels, task) for task, _ in groups], sizes)
        shares = self._shares[self._labels.column(groups[0][0])]
        total: Any = 0
        for member in recipe.members:
            ruler = self.ruler(member.columns, learn)
            scores = member_scores(member, recipe, ruler, machine, X, groups, threads)
            offers = np.repeat([self._offers.of(task, member) for task, _ in groups], sizes, axis=0)
            total = total + member.weight * calibrated(scores, member.calibration, shares, offers)
        temperature = np.where(unseen, recipe.temperature[1], recipe.temperature[0])[:, None]
        return normalised((total / total.max(axis=1, keepdims=True)) ** (1 / temperature))


def _slabs(groups: RowsByTask, size: int) -> Iterator[tuple[Array, RowsByTask]]:
    """Row numbers, task after task, and the tasks by their places among those."""
    pieces = ((task, rows[at : at + size]) for task, rows in groups for at in range(0, len(rows), size))
    for wave in batched_by_size(pieces, lambda piece: len(piece[1]), size):
        ends = np.cumsum([len(rows) for _, rows in wave])
        local = [
            (task, np.arange(end - len(rows), end)) for (task, rows), end in zip(wave, ends, strict=True)
        ]
        yield np.concatenate([rows for _, rows in wave]), local
