"""Finding the rows that are not independent, and so must stay on one side of a split.

A *subject* is such a set of rows, like the readings of one patient. Rows belong to one subject if the user
has put them in one of the `groups`, if they are equal, or if they are *near copies*: much nearer to each
other than to any other row.
"""

import numpy as np
from scipy import sparse

from .._data.labels import Labels
from .._data.sparse_rows import SparseRows, row_hashes
from .._preprocessing.column_stats import sample_rows
from .._preprocessing.scalers import AutoScale, sample_column_scale, sparse_column_scale
from .._utils.arrays import Array, batches
from .maps import SearchMap, searcher

# A row's near copies are among so many of its neighbours, and the next row is this many times as far away.
# A smaller ratio would also join the rows of ordinary clusters. Chosen on generated and real data.
_N_NEIGHBORS, _MIN_GAP = 64, 1.5
# Rows are searched so many at a time. The search costs the square of the rows, so it ends after the first
# batch unless this share of that has near copies.
_BATCH_ROWS, _MIN_SHARE = 2000, 0.05


def find_originals(X: Array, labels: Labels) -> Array | None:
    """Return for each row the first that equals it, of shape (n_rows,), or None if rows are equal by chance.

    They are if the columns have so few values that independent ones would give half as many equal pairs.
    Future rows will then repeat the known ones.
    """
    rows, originals = labels.without_zero_weights.labelled_rows, np.arange(len(X))
    originals[rows] = rows[_first_equal(row_hashes(X, rows))]
    n_copies = np.bincount(originals[rows])[originals[rows]].mean() - 1
    if n_copies == 0 or sparse.issparse(X):
        return originals
    sample = X[np.random.default_rng(0).permutation(rows)[:_BATCH_ROWS]]
    return None if len(rows) * (sample[1:] == sample[:-1]).mean(axis=0).prod() > n_copies / 2 else originals


def find_subjects(X: Array, labels: Labels, group_codes: Array | None, threads: int) -> Array:
    """Return a number for each row, of shape (n_rows,), that is equal for the rows of one subject.

    `group_codes` holds the `groups` of the first rows, or of all.
    """
    labels, groups, everyone = labels.without_zero_weights, np.arange(len(X)), np.arange(len(X))
    if group_codes is not None:
        groups[: len(group_codes)] = _first_equal(group_codes)
    if (originals := find_originals(X, labels)) is None:
        return groups
    distinct = labels.subset(originals[labels.rows] == labels.rows)
    near = _without_classes(_near_copies(X, distinct, groups, threads), distinct)
    subjects = _connected(np.array([np.tile(everyone, 3), np.r_[groups, originals, near]]), len(X))
    # A few copies can chain large groups into one. New groups will then hold copies of known rows too.
    is_chained = group_codes is not None and np.bincount(subjects).max() > len(X) / 5
    return groups if is_chained else subjects


def _first_equal(values: Array) -> Array:
    """Return for each value the position at which it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def _connected(pairs: Array, n_rows: int) -> Array:
    """Return for each row the lowest one that these pairs of rows, of shape (2, n_pairs), connect it to."""
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (n_rows, n_rows))
    return _first_equal(sparse.csgraph.connected_components(graph, directed=False)[1])


def _near_copies(X: Array, distinct: Labels, groups: Array, threads: int) -> Array:
    """Return for each row the lowest one that near copies connect it to, going by the labelled rows."""
    rows, pairs = distinct.labelled_rows, [np.empty((2, 0), np.intp)]
    k = min(_N_NEIGHBORS, len(rows) // 2)
    if k < 4:
        return np.arange(len(X))
    units, sample = AutoScale(), X[sample_rows(rows)]
    scale = (
        sparse_column_scale(X, rows, units)
        if isinstance(X, SparseRows)
        else sample_column_scale(sample, units)
    )
    # The narrowest columns may hold nothing but noise, so they are not enlarged in full.
    search_map = SearchMap([], scale.clip(max=np.quantile(scale, 0.75)))
    centre = search_map.centre(sample)
    if isinstance(X, SparseRows):
        z = search_map.apply(X, rows, centre, threads)
    else:  # in the precision of X and a batch at a time, since this copy sets the search's peak of memory
        z = np.empty((len(rows), X.shape[1]), X.dtype)
        for batch in batches(len(rows), X.shape[1]):
            z[batch] = search_map.apply(X, rows[batch], centre, threads)
    nearest = searcher(z, threads)
    pending, limit = np.random.default_rng(0).permutation(len(rows)), None
    while len(pending):
        asking, pending = np.split(pending, [_BATCH_ROWS])
        sq_distances, positions = nearest(z[asking], None, k + 1, threads)
        p_values, is_first = _gap_p_values(np.sqrt(sq_distances[:, 1:])), limit is None
        limit = _discovery_limit(p_values.min(axis=1)) if limit is None else limit
        # The copies are the neighbours before the first gap. A row is its own first neighbour.
        is_gap = p_values <= limit
        query, rank = np.nonzero(np.arange(k) < (is_gap.any(axis=1) + is_gap.argmax(axis=1))[:, None])
        pairs.append(pair := rows[np.array([asking[query], positions[query, rank + 1]])])
        if is_first and len(np.unique(query[groups[pair[0]] != groups[pair[1]]])) < _MIN_SHARE * len(asking):
            break
        pending = pending[~np.isin(rows[pending], pair)]
    return _connected(np.hstack(pairs), len(X))


def _gap_p_values(distances: Array) -> Array:
    """Return the chance of the gap that follows each neighbour but the last, or 1 if that gap is narrow.

    Among independent rows that fill m dimensions, the (j + 1)-th neighbour lies r times as far as the j-th
    with the probability r ** -(m j). Twice as many rows reach 2 ** (1 / m) times as far, which gives m.
    """
    logs, k = np.log(distances.clip(1e-300, 1e300)), distances.shape[1]
    dimensions = np.log(2) / max(np.median(logs[:, -1] - logs[:, k // 2 - 1]), 1e-3)
    gaps = np.diff(logs, axis=1)
    return np.where(gaps > np.log(_MIN_GAP), np.exp(-dimensions * np.arange(1, k) * gaps), 1)


def _discovery_limit(p_values: Array) -> float:
    """Return the largest p-value to accept, for a false discovery rate of 5% by Benjamini and Hochberg."""
    limits = 0.05 * np.arange(1, len(p_values) + 1) / len(p_values)
    return float(limits[np.sort(p_values) <= limits].max(initial=0))


def _without_classes(subjects: Array, labels: Labels) -> Array:
    """Dissolve the sets of near copies that are most of a class, since future rows will fall into those too.

    If most of them are most of a class within one task, then the tasks explain them, and all are dissolved.
    """
    of_entry, everyone = subjects[labels.rows], np.arange(len(subjects))

    def is_most_of(classes: Array) -> Array:
        classes = _first_equal(classes)
        parts = _first_equal(classes * len(subjects) + of_entry)
        return np.bincount(parts)[parts] > np.maximum(np.bincount(classes)[classes] / 2, 1)

    is_linked = np.bincount(subjects)[of_entry] > 1
    if 2 * is_most_of(labels.strata).sum() >= is_linked.sum():
        return everyone
    return np.where(np.isin(subjects, of_entry[is_most_of(labels.class_of_entry)]), everyone, subjects)
