"""Two kinds of query that validation never sees, and which the nearest training rows partly decide.

One belongs to a *rare class*, which has too few rows to be held out. The other is a near copy of training
rows, which are held out together. A rule that was tuned without them may smooth both away.

A large class has a row near almost any query. So a rare class of n rows is compared with only the n nearest
rows of the class that the rule answers, by their mean squared distances. A *new class*, which came after the
first fit, was added in order to be found, and has few rows for lack of time and not because it seldom occurs.
It is compared with some further rows, which favours it.
"""

import numpy as np

from .._data.copies import merge_copies
from .._metric.index import NeighborIndex, Neighbors, Queries
from .._metric.rows import ReferenceSet
from .._preprocessing.column_stats import sample_rows
from .._utils.arrays import Array
from .base import ScalingParams

# A learned metric may have discarded the directions that set such rows apart.
SCALING = ScalingParams("auto", 0)
# A rare class has at most the first number of rows, and a quarter as many as the largest. Small classes are
# not rare once they give the second number of validation rows between them. Both were chosen by judgement.
MAX_RARE_ROWS, _ENOUGH_ROWS = 9, 30
# The nearest rows are never given more of an answer than this.
_MAX_SHARE = 0.95
# The rows that are searched, the further rows for a new class, and the power of the ratio of mean squared
# distances that gives the odds. Tuned on the data of `bench.serving`, on other seeds than it reports.
_N_NEIGHBORS, _FURTHER_ROWS, _ODDS_POWER = 32, 5, 10


def choose_rare_class_rows(reference: ReferenceSet, threads: int) -> int:
    """Return the number of rows up to which a class is rare, among classes like these."""
    independent, _ = merge_copies(reference.labels, reference.subjects(threads).astype(np.uint64))
    sizes = np.unique(independent.class_of_entry, return_counts=True)[1]
    # A class of n rows is validated with n - 1 of them or fewer, and so vouches for smaller classes.
    limits = range(1, np.clip(sizes.max() // 4, 1, MAX_RARE_ROWS) + 1)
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
    proba: Array,
    queries: Queries,
    rare_class_rows: int,
    is_new: Array,
    near_copies: tuple[float, ...],
    borrows: bool,
) -> Array:
    """Return the probabilities with a share given to a near rare class, and one to a near copy's class."""
    index, reference, proba = queries.index, queries.index.reference, proba.copy()
    (radius, copy_share), limits = near_copies, np.maximum(rare_class_rows, MAX_RARE_ROWS * is_new)
    for task, rows in queries.groups:
        sizes, support = reference.class_sizes(task), reference.support(task, borrows)
        is_rare = (support > 0) & (sizes <= limits) & (2 * sizes <= sizes[support > 0].max())
        if not (is_rare.any() or copy_share):
            continue
        k = max(_N_NEIGHBORS, 2 * rare_class_rows) if is_rare.any() else 1
        found, shares = queries.neighbors(task, rows, k, borrows, distinct=True), []
        if is_rare.any():
            shares.append(_rare_shares(found, proba[rows], is_rare, is_new, sizes))
        if copy_share:
            owner, *_ = reference.owners(task, borrows)
            unit = index.of_owner(task, owner, queries.threads, queries.call, True).median_sq_distance ** 0.5
            shares.append((found.codes[:, 0], copy_share * (found.distances[:, 0] <= radius * unit)))
        for codes, share in shares:
            proba[rows] *= 1 - (share * support[codes])[:, None]
            proba[rows, codes] += share * support[codes]
    return proba


def _rare_shares(
    found: Neighbors, proba: Array, is_rare: Array, is_new: Array, sizes: Array
) -> tuple[Array, Array]:
    """Return each query's nearest rare class, and its share of the answer. `proba` is overwritten."""
    queries, squared = np.arange(len(proba)), found.distances**2
    rare = found.codes[queries, is_rare[found.codes].argmax(axis=1)]
    proba[queries, rare] = -1
    rival = proba.argmax(axis=1)

    def mean_sq_distance(codes: Array, count: Array) -> Array:
        """Rows that the search has missed count as far as the last that it has found."""
        is_of_class = found.codes == codes[:, None]
        is_used = is_of_class & (is_of_class.cumsum(axis=1) <= count[:, None])
        return ((squared * is_used).sum(axis=1) + (count - is_used.sum(axis=1)) * squared[:, -1]) / count

    n_rival = np.minimum(sizes[rare] + _FURTHER_ROWS * is_new[rare], sizes[rival].clip(1))
    to_rare, to_rival = mean_sq_distance(rare, sizes[rare]), mean_sq_distance(rival, n_rival)
    ratios = np.divide(to_rare, to_rival, out=np.ones(len(rare)), where=to_rival > 0)
    shares = ((to_rival > 0) | (to_rare == 0)) / (1 + ratios.clip(max=1e6) ** _ODDS_POWER)
    return rare, shares.clip(max=_MAX_SHARE) * is_rare[rare] * (sizes[rival] >= 2 * sizes[rare])
