"""Two kinds of query that validation never sees, and which the nearest training row partly decides.

One belongs to a *rare class*, which has too few rows to be held out. The other is a near copy of training
rows, which are held out together. A rule that was tuned without them may smooth both away.
"""

import numpy as np

from .._data.copies import merge_copies
from .._metric.index import NeighborIndex, Queries
from .._metric.rows import ReferenceSet
from .._preprocessing.column_stats import sample_rows
from .._utils.arrays import Array
from .base import ScalingParams

# A learned metric may have discarded the directions that set such rows apart.
SCALING = ScalingParams("auto", 0)
# A rare class has at most the first number of rows, and a quarter as many as the largest. Small classes are
# not rare once they give the second number of validation rows between them. Both were chosen by judgement.
_MAX_ROWS, _ENOUGH_ROWS = 9, 30
# One row is never given more of an answer than this.
_MAX_SHARE = 0.95


def choose_rare_class_rows(reference: ReferenceSet, threads: int) -> int:
    """Return the number of rows up to which a class is rare, among classes like these."""
    independent, _ = merge_copies(reference.labels, reference.subjects(threads).astype(np.uint64))
    sizes = np.unique(independent.class_of_entry, return_counts=True)[1]
    # A class of n rows is validated with n - 1 of them or fewer, and so vouches for smaller classes.
    limits = range(1, np.clip(sizes.max() // 4, 1, _MAX_ROWS) + 1)
    return int(sum(sizes[(sizes > 1) & (sizes <= limit + 1)].sum() < _ENOUGH_ROWS for limit in limits))


def choose_near_copies(index: NeighborIndex, brier: float, threads: int) -> list[float] | None:
    """Return the radius and the share of `near_copies`, given a rule's Brier score on new subjects."""
    labels, subjects = index.reference.distinct, index.reference.subjects(threads)
    task = int(labels.sizes.argmax()) if labels.multi_label else None
    searched, codes = index.of_owner(task, task, threads, distinct=True), labels.codes_of(task)
    asked = sample_rows(np.arange(len(codes)))
    X, own = index.reference.rows.take(searched.rows[asked]), subjects[searched.rows[asked]]
    X = index.metric.space.transform.apply(X)
    distances, positions = (found[:, -1] for found in searched.kneighbors(X, np.arange(len(X)), 2, threads))
    is_copy = subjects[searched.rows[positions]] == own
    if is_copy.mean() <= 0.5:
        return None
    radius = np.quantile(distances[is_copy], 0.95)
    copy_brier = 2 * np.mean(codes[positions] != codes[asked], where=distances <= radius)
    # A new subject may lie as near by chance. Those are taken to be ten times as common as known ones.
    chance = np.mean(searched.nearest_apart(X, own, subjects, threads)[0] <= radius)
    share = min((1 - copy_brier / max(brier, 1e-9)) / (1 + 10 * chance), _MAX_SHARE)
    if share <= 0:
        return None
    relative_radius = min(radius / searched.median_sq_distance**0.5, 1)
    return [float(f"{relative_radius:.3g}"), round(float(share), 2)]


def with_nearest_rows(
    proba: Array, queries: Queries, rare_class_rows: int, near_copies: tuple[float, ...], borrows: bool
) -> Array:
    """Return the probabilities with a share of each given to the class of the query's nearest row."""
    index, reference, proba = queries.index, queries.index.reference, proba.copy()
    radius, copy_share = near_copies
    for task, rows in queries.groups:
        sizes = reference.class_sizes(task)
        if not ((is_rare := (sizes > 0) & (sizes <= rare_class_rows)).any() or copy_share):
            continue
        distances, _, codes, _ = queries.neighbors(task, rows, rare_class_rows + 1, borrows, distinct=True)
        nearest = distances[:, 0]
        next_class = distances[np.arange(len(rows)), (codes != codes[:, :1]).argmax(axis=1)]
        ratios = np.divide(nearest, next_class, out=np.ones(len(rows)), where=next_class > 0)
        shares = (1 - ratios**2).clip(max=_MAX_SHARE) * is_rare[codes[:, 0]]
        if copy_share:
            owner, *_ = reference.owners(task, borrows)
            searched = index.of_owner(task, owner, queries.threads, queries.call, distinct=True)
            shares = np.maximum(shares, copy_share * (nearest <= radius * searched.median_sq_distance**0.5))
        shares *= reference.support(task, borrows)[codes[:, 0]]
        proba[rows] *= 1 - shares[:, None]
        proba[rows, codes[:, 0]] += shares
    return proba
