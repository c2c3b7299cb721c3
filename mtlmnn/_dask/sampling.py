"""A sample of bounded size from partitions of labelled rows, in which no task or class goes missing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from .._data.labels import Labels
from .._data.values import keys_of
from .._utils.arrays import Array
from .collections import Compute, delayed_call, delayed_constant

# A gigabyte of float64. Narrow rows are counted too, since a fit needs some 150 bytes more for each.
MOST_ROWS, MOST_CELLS = 5_000_000, 125_000_000
# About so many rows of each class of each task are drawn, however rare it is.
_FEW = 16

# The keys of a task and of one of its classes.
Stratum = tuple[Any, Any]
# Takes a partition and its number. None stands for one without rows.
ReadLabels = Callable[[Any, int], Labels | None]


def most_rows(setting: int | str | None, n_rows: int, n_cells: int) -> int:
    """What a `max_fetched_rows` allows, of so many rows with so many cells in all."""
    if setting == "auto":
        return min(MOST_ROWS, max(MOST_CELLS * n_rows // max(n_cells, 1), 1), n_rows)
    return n_rows if setting is None else min(int(setting), n_rows)


class Chance(NamedTuple):
    rate: float
    first_partition: int  # which gives a row whatever the draw


@dataclass(frozen=True)
class Draw:
    """It is always the same, so that a model depends on its settings and its partitions alone."""

    chances: dict[Stratum, Chance]

    def rows(self, labels: Labels | None, number: int) -> Array:
        """Ascending, of the partition with this number."""
        if labels is None:
            return np.empty(0, np.intp)
        strata, of_entry, _ = _strata(labels)
        # A stratum can be new only if the partition has changed since it was counted.
        chances = [self.chances.get(stratum, Chance(0, number)) for stratum in strata]
        rates, firsts = np.array(chances, float).reshape(-1, 2).T
        lots = np.random.default_rng(number).random(labels.n_rows)[labels.rows]
        lowest = np.ones(len(strata))
        np.minimum.at(lowest, of_entry, lots)
        drawn = (lots < rates[of_entry]) | (lots == np.where(firsts == number, lowest, -1)[of_entry])
        return np.unique(labels.rows[drawn])


def _strata(labels: Labels) -> tuple[list[Stratum], Array, Array]:
    """With each entry's place among them, and their sizes."""
    pairs, of_entry, sizes = np.unique(labels.strata, return_inverse=True, return_counts=True)
    classes = list(map(keys_of, labels.classes))
    places = (divmod(pair, 1 << 32) for pair in pairs.tolist())
    return [(labels.task_keys[t], classes[labels.column(t)][code]) for t, code in places], of_entry, sizes


def _count(partition: Any, *, number: int, read: ReadLabels) -> tuple[int, dict[Stratum, int]]:
    """Its labelled rows, and its entries by stratum."""
    if (labels := read(partition, number)) is None:
        return 0, {}
    strata, _, sizes = _strata(labels)
    return len(np.unique(labels.rows)), dict(zip(strata, sizes.tolist(), strict=True))


def planned_draw(counts: Iterable[tuple[int, dict[Stratum, int]]], limit: int, balanced: bool) -> Draw:
    """All rows have one chance, apart from those of small tasks and rare classes, which have more.

    Small tasks may take half of the `limit`. Rare classes may take a quarter, and do if they are `balanced`,
    since their weights then make up for it.
    """
    n_rows, totals, firsts = 0, dict[Stratum, int](), dict[Stratum, int]()
    for number, (count, own) in enumerate(counts):
        n_rows += count
        for stratum, size in own.items():
            totals[stratum] = totals.get(stratum, 0) + size
            firsts.setdefault(stratum, number)
        if 2 * len(totals) > limit:
            raise ValueError(
                f"The tasks have at least {len(totals):,} classes between them, too many for a sample of "
                f"{limit:,} rows. Check the labels and tasks, or raise max_fetched_rows."
            )
    sizes, places = np.array(list(totals.values()), float), dict[Any, int]()
    tasks = np.array([places.setdefault(task, len(places)) for task, _ in totals], np.intp)
    few = limit / (4 * max(len(sizes), 1))
    for_tasks = limit / (2 * max(len(places), 1) * np.bincount(tasks, sizes)[tasks])
    least = np.maximum(for_tasks, (few if balanced else min(few, _FEW)) / sizes).clip(max=1)

    def excess(rate: float) -> float:
        return rate * n_rows + (least - rate).clip(0) @ sizes - limit

    rates = least.clip(1 if n_rows <= limit else brentq(excess, 0, 1))
    return Draw({own: Chance(rate, firsts[own]) for own, rate in zip(totals, rates.tolist(), strict=True)})


def _drawn(partition: Any, draw: Draw, *, number: int, read: ReadLabels, take: Callable[..., Any]) -> Any:
    return take(partition, draw.rows(read(partition, number), number))


def sample_partitions(
    partitions: Sequence[Any],
    read: ReadLabels,
    take: Callable[[Any, Array], Any],
    limit: int,
    balanced: bool,
    compute: Compute,
) -> Iterable[Any]:
    """What `take` makes of each delayed partition and its drawn rows. Those are about `limit` in all."""
    counts = compute([delayed_call(_count, own, number=p, read=read) for p, own in enumerate(partitions)])
    draw = delayed_constant(planned_draw(counts, limit, balanced))
    return compute(
        [delayed_call(_drawn, own, draw, number=p, read=read, take=take) for p, own in enumerate(partitions)]
    )
