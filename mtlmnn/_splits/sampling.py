"""Cutting a large split down to a random sample, whose validation rows are weighed back to the whole."""

from dataclasses import replace

import numpy as np

from .._data.labels import Labels
from .._utils.arrays import Array
from .splitter import Split, n_rows_of

# A sample of a 2-D y keeps this many of its columns, or more if they have few rows. A limit on cost.
_MAX_COLUMNS = 8
# Whole tasks are left out, so that the others keep so many rows. A rare class keeps the second number if
# there is room. Both were chosen by judgement.
_MIN_TASK_ROWS, _MIN_CLASS_ROWS = 200, 10


def _rows_per_column(labels: Labels, max_rows: int) -> int:
    """Each column of a 2-D y has equations of its own, whose cost is the cube of their rows."""
    return int(max_rows / min(len(labels.classes), _MAX_COLUMNS) ** (1 / 3))


def is_within(split: Split, max_rows: int) -> bool:
    """Return whether `subsample` to so many training rows would keep them all."""
    train = split.train
    return (
        n_rows_of(train) <= _rows_per_column(train, max_rows) and len(train.rows) <= _MAX_COLUMNS * max_rows
    )


def _draw(chances: Array, strata: Array, rng: np.random.Generator) -> Array:
    """Return a mask that is true with these chances. Each stratum gets its expected count, rounded."""
    order, is_drawn = np.lexsort((rng.random(len(strata)), strata)), np.zeros(len(strata), bool)
    is_drawn[order] = np.diff(np.floor(np.cumsum(chances[order]) + rng.uniform(0.001, 0.999)), prepend=0) > 0
    return is_drawn


def subsample(split: Split, max_rows: int, max_validation_rows: int) -> Split:
    """Return a sample of the split, with about so many rows on each side for a column of y."""
    train, held = split.train.without_zero_weights, split.validation.without_zero_weights
    rng, sizes = np.random.default_rng(0), train.sizes
    if train.multi_label:
        n_columns = _MAX_COLUMNS * max(1, max_rows / n_rows_of(train))
        is_usable = (sizes > 0) & (held.sizes > 0)
        task_chances = is_usable * min(1, n_columns / max(is_usable.sum(), 1))
    else:
        task_chances = np.minimum(max_rows / len(train.rows) * np.maximum(sizes / _MIN_TASK_ROWS, 1), 1)
        task_chances[sizes == 0] = 1
    has_task = _draw(task_chances, sizes, rng)

    def sample(labels: Labels, count: int) -> tuple[Labels, Array]:
        """Return about `count` entries for each column of y, and the chance with which each was drawn."""
        tasks = labels.task_of_entry
        _, classes, class_sizes = np.unique(labels.class_of_entry, return_inverse=True, return_counts=True)
        rates = count / (labels.sizes[tasks] if labels.multi_label else len(tasks))
        task_chance = np.ones(len(tasks)) if labels.multi_label else task_chances[tasks]
        floor = min(_MIN_CLASS_ROWS, count / 4 / len(class_sizes)) / class_sizes[classes]
        chances = np.minimum(np.maximum(rates, floor) / task_chance, 1)
        is_drawn = _draw(chances * has_task[tasks], classes, rng)
        return labels.subset(is_drawn), (chances * task_chance)[is_drawn]

    train, _ = sample(train, _rows_per_column(train, max_rows))
    held, chances = sample(held, max_validation_rows)
    if len(chances) and np.ptp(chances) > 1e-9:
        weights = 1 if held.sample_weights is None else held.sample_weights
        held = replace(held, sample_weights=weights / chances * chances.mean())
    return Split(train, held) if len(chances) else split
