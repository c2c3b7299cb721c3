"""A fitted kernel machine: a sum of kernels that all tasks share, plus one for each task."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ... import _kernels
from ..._data.labels import RowsByTask
from ..._utils.arrays import Array
from .recipe import Columns, Member
from .ruler import Ruler

# Kernel values are made and used in slabs of about this many.
_SLAB_VALUES = 1 << 21


class Design(NamedTuple):
    """All that decides a machine, beside the rows and the model's metric."""

    decision: str
    bandwidth: float
    ridge: float
    borrow: float
    columns: Columns | None

    @classmethod
    def of(cls, member: Member) -> "Design":
        return cls(member.decision, member.bandwidth, member.ridge, member.borrow, member.columns)

    @property
    def takes_root(self) -> bool:
        return self.decision == "laplace"

    def height(self, share: float) -> float:
        """The kernel falls by `share` over the median distance, so that one ridge suits any bandwidth."""
        return -share / math.expm1(-(self.bandwidth ** (-1 if self.takes_root else -2)))


@dataclass(frozen=True)
class Part:
    """For each of `classes`: its offset, plus its `coefficients` times the kernel values with `rows`."""

    rows: Array
    rate: float  # as `_kernels.decay` takes it
    classes: Array
    coefficients: Array
    offsets: Array

    def add_to(
        self, scores: Array, root: bool, ruler: Ruler, task: int | None, X: Array, picked: Array, threads: int
    ) -> None:
        size = _SLAB_VALUES // max(len(self.rows), 1) + 1
        for slab in (picked[begin : begin + size] for begin in range(0, len(picked), size)):
            sums = self.offsets
            if len(self.rows):
                squares = ruler.between(task, X, slab, self.rows, threads)
                values = _kernels.Rows(_kernels.decay(squares, root, self.rate, 1, threads))
                sums = sums + _kernels.map_rows([values], [self.coefficients], threads)[0]
            scores[slab[:, None], self.classes] += sums


@dataclass(frozen=True)
class Machine:
    design: Design
    shared: Part | None  # None if the tasks borrow nothing
    own: dict[Any, Part]  # by the keys of the tasks that have rows

    @property
    def parts(self) -> list[Part]:
        return [*filter(None, [self.shared]), *self.own.values()]

    @property
    def nbytes(self) -> int:
        return sum(part.coefficients.nbytes for part in self.parts)

    def scores(self, ruler: Ruler, X: Array, groups: RowsByTask, threads: int) -> Array:
        """Estimates of each class's probability, which may stray below 0 or above 1."""
        labels, root = ruler.labels, self.design.takes_root
        scores = np.zeros((len(X), len(labels.classes[labels.column(groups[0][0])])))
        if self.shared:
            picked = np.concatenate([rows for _, rows in groups])
            self.shared.add_to(scores, root, ruler, None, X, picked, threads)
        for task, rows in groups:
            if part := self.own.get(labels.key_at(task)):
                part.add_to(scores, root, ruler, task, X, rows, threads)
        return scores

    def recoded(self, places: Array) -> "Machine":
        """For classes that have moved to these places."""

        def moved(part: Part) -> Part:
            return replace(part, classes=places[part.classes])

        own = {task: moved(part) for task, part in self.own.items()}
        return Machine(self.design, self.shared and moved(self.shared), own)

    def to_state(self) -> dict[str, Any]:
        columns = self.design.columns
        return {
            **self.design._asdict(),
            "columns": columns and columns._asdict(),
            "shared": self.shared and dict(vars(self.shared)),
            "task_parts": [{"task": task, "part": dict(vars(part))} for task, part in self.own.items()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Machine":
        design = Design(*(state[name] for name in Design._fields))
        return cls(
            design._replace(columns=state["columns"] and Columns(**state["columns"])),
            state["shared"] and Part(**state["shared"]),
            {own["task"]: Part(**own["part"]) for own in state["task_parts"]},
        )
