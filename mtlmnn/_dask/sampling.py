"""Drawing a sample of bounded size from partitions of labelled rows, in which no task or class is lost.

A *stratum* is one class of one task. Workers first count the strata in each partition. The client then sets a
sampling rate for each stratum, and the workers draw the rows.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from .._data.labels import Labels
from .._data.values import keys_of
from .._utils.arrays import Array
from .collections import Compute, delayed_call, delayed_constant

# Limits of memory for max_fetched_rows="auto". The cells make a gigabyte of float64. Rows are limited too,
# since a fit needs some 150 bytes for each, however narrow it is.
MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 5_000_000, 125_000_000
# About this many rows are drawn from each stratum, however rare it is. Chosen by judgement.
_MIN_STRATUM_ROWS = 16

# The keys of a task and of one of its classes.
Stratum = tuple[Any, Any]
# Given a partition and its number, returns its labels, or None if it has no rows.
ReadLabels = Callable[[Any, int], Labels | None]
# Given a partition and ascending positions in it, returns what the client is to get of those rows.
TakeRows = Callable[[Any, Array], Any]


def row_limit(setting: int | str | None, n_rows: int, n_cells: int) -> int:
    """Return how many of a table's `n_rows` the `setting` of `max_fetched_rows` lets the client fetch.

    `n_cells` is the number of cells that the whole table stores.
    """
    if setting == "auto":
        return min(MAX_SAMPLE_ROWS, max(MAX_SAMPLE_CELLS * n_rows // max(n_cells, 1), 1), n_rows)
    return n_rows if setting is None else min(int(setting), n_rows)


def sample_partitions(
    partitions: Sequence[Any], read: ReadLabels, take: TakeRows, limit: int, balanced: bool, compute: Compute
) -> Iterable[Any]:
    """Draw about `limit` rows from delayed partitions, and yield a pair for each in order.

    A pair holds `take(partition, rows)`, and weights for those rows that undo rare classes' higher rate.

    `read` and `take` run on the workers. `balanced` says that the fit will weight its classes equally. The
    draw is the same for the same partitions.
    """
    numbered = list(enumerate(partitions))
    counts = compute([delayed_call(_count_strata, part, number=p, read=read) for p, part in numbered])
    plan = delayed_constant(_plan_sample(counts, limit, balanced))
    return compute([delayed_call(_draw, part, plan, number=p, read=read, take=take) for p, part in numbered])


@dataclass(frozen=True)
class _SamplePlan:
    """How to draw from each stratum. It is a class because Dask would search a plain dict for tasks."""

    rates: dict[Stratum, float]  # the probability that a row is drawn
    weights: dict[Stratum, float]  # the rate of its task's common classes, over its own
    first_partitions: dict[Stratum, int]  # the first that has the stratum, which always gives a row of it


def _strata(labels: Labels) -> tuple[list[Stratum], Array, Array]:
    """Return the strata that occur in `labels`, each entry's index among them, and the size of each."""
    pairs, of_entry, sizes = np.unique(labels.strata, return_inverse=True, return_counts=True)
    classes = list(map(keys_of, labels.classes))
    places = (divmod(pair, 1 << 32) for pair in pairs.tolist())
    return [(labels.task_keys[t], classes[labels.column(t)][code]) for t, code in places], of_entry, sizes


def _count_strata(partition: Any, *, number: int, read: ReadLabels) -> tuple[int, dict[Stratum, int]]:
    """Return the number of labelled rows in a partition, and the size of each of its strata."""
    if (labels := read(partition, number)) is None:
        return 0, {}
    strata, _, sizes = _strata(labels)
    return len(labels.labelled_rows), dict(zip(strata, sizes.tolist(), strict=True))


def _plan_sample(counts: Iterable[tuple[int, dict[Stratum, int]]], limit: int, balanced: bool) -> _SamplePlan:
    """Choose the sampling rates, given the result of `_count_strata` for each partition.

    All rows have one common rate, except that small tasks and rare classes have a higher one. Half of the
    `limit` is divided equally among the tasks, so a small task stays whole. Up to a quarter is divided
    equally among the strata. They get all of that if `balanced`, since class weights then undo the bias.
    """
    n_rows, totals, firsts = 0, Counter[Stratum](), dict[Stratum, int]()
    for number, (count, by_stratum) in enumerate(counts):
        n_rows += count
        firsts.update({stratum: number for stratum in by_stratum if stratum not in totals})
        totals.update(by_stratum)
        if 2 * len(totals) > limit:
            raise ValueError(
                f"The tasks have at least {len(totals):,} classes between them, too many for a sample of "
                f"{limit:,} rows. Check the labels and tasks, or raise max_fetched_rows."
            )
    sizes, task_numbers = np.array(list(totals.values()), float), dict[Any, int]()
    tasks = np.array([task_numbers.setdefault(task, len(task_numbers)) for task, _ in totals], np.intp)
    task_rates = limit / (2 * max(len(task_numbers), 1) * np.bincount(tasks, sizes)[tasks])
    per_stratum = min(limit / (4 * max(len(sizes), 1)), np.inf if balanced else _MIN_STRATUM_ROWS)
    min_rates = np.maximum(task_rates, per_stratum / sizes).clip(max=1)

    def excess(rate: float) -> float:
        """Return by how many rows the sample is expected to pass the limit, at this common rate."""
        return rate * n_rows + (min_rates - rate).clip(0) @ sizes - limit

    common = 1 if n_rows <= limit else brentq(excess, 0, 1)
    rates = min_rates.clip(common)
    weights = task_rates.clip(common, 1) / rates
    return _SamplePlan(dict(zip(totals, rates, strict=True)), dict(zip(totals, weights, strict=True)), firsts)


def _draw(partition: Any, plan: _SamplePlan, *, number: int, read: ReadLabels, take: TakeRows) -> Any:
    """Return the pair of `sample_partitions` for the partition of this `number`."""
    if (labels := read(partition, number)) is None:
        return take(partition, np.empty(0, np.intp)), np.empty(0)
    strata, of_entry, _ = _strata(labels)
    # The plan lacks a stratum only if the partition has changed since it was counted.
    rates = np.array([plan.rates.get(stratum, 0) for stratum in strata])
    is_first = np.array([plan.first_partitions.get(stratum, number) == number for stratum in strata], bool)
    uniform = np.random.default_rng(number).random(labels.n_rows)[labels.rows]
    lowest = np.ones(len(strata))
    np.minimum.at(lowest, of_entry, uniform)
    drawn = (uniform < rates[of_entry]) | (is_first[of_entry] & (uniform == lowest[of_entry]))
    rows, weights = np.unique(labels.rows[drawn]), np.ones(labels.n_rows)
    np.minimum.at(weights, labels.rows, np.array([plan.weights.get(own, 1) for own in strata])[of_entry])
    return take(partition, rows), weights[rows]
