"""A slow and plainly right NumPy twin for each compiled kernel.

Arguments have the meanings and shapes that the kernels' docstrings in `ext/` give them.
"""

import numpy as np


def squared_distances(queries, rows):
    """Return the squared Euclidean distances, of shape (n_queries, n_rows)."""
    differences = np.asarray(queries, np.float64)[:, None] - np.asarray(rows, np.float64)
    return (differences**2).sum(axis=2)


def visible(spans, n_queries, n_rows):
    """Return a mask of the rows that each query's spans cover, of shape (n_queries, n_rows)."""
    if spans is None:
        return np.ones((n_queries, n_rows), bool)
    a, b, c, d = spans.T[:, :, None]
    position = np.arange(n_rows)
    return ((a <= position) & (position < b)) | ((c <= position) & (position < d))


def nearest(rows, queries, k, spans=None):
    """Return the squared distances and positions of the nearest rows, both of shape (n_queries, k)."""
    sq_distances = np.where(visible(spans, len(queries), len(rows)), squared_distances(queries, rows), np.inf)
    sq_distances = np.pad(sq_distances, ((0, 0), (0, k)), constant_values=np.inf)
    order = np.argsort(sq_distances, axis=1, kind="stable")[:, :k]
    sq_distances = np.take_along_axis(sq_distances, order, axis=1)
    return sq_distances, np.where(np.isinf(sq_distances), -1, order)


def partners(start, other):
    """Return a list with the array of each anchor's partners."""
    return [other[start[a] : start[a + 1]] for a in range(len(start) - 1)]


def measure(z, anchors, start, other, targets):
    """Return the reaches, of shape (n_anchors,), and the pairs' squared distances, of shape (n_pairs,)."""
    reaches, sq_distances = [], []
    for anchor, its_targets, others in zip(anchors, targets, partners(start, other), strict=True):
        reaches.append(max((1 + np.sum((z[anchor] - z[j]) ** 2) for j in its_targets if j >= 0), default=0))
        sq_distances += [np.sum((z[anchor] - z[row]) ** 2) for row in others]
    return np.array(reaches, float), np.array(sq_distances, float)


def hinge(x, upper, anchors, start, other, targets, anchor_weight, row_weight, smoothing):
    """Return (smoothed loss, hinge loss, sum of multipliers), and the first one's (d, d) gradient."""
    sums, gradient = np.zeros(3), np.zeros(upper.shape)
    for anchor, its_targets, others, weight in zip(
        anchors, targets, partners(start, other), anchor_weight, strict=True
    ):
        far = x[anchor] - x[others]
        counts = weight * (np.ones(len(others)) if row_weight is None else row_weight[others])
        for near in x[anchor] - x[its_targets[its_targets >= 0]]:
            h = np.maximum(1 + np.sum((upper @ near) ** 2) - np.sum((far @ upper.T) ** 2, axis=1), 0)
            smooth = np.where(h < smoothing, h**2 / (2 * smoothing), h - smoothing / 2)
            multiplier = counts * np.minimum(h / smoothing, 1)
            sums += [counts @ smooth, counts @ h, multiplier.sum()]
            gradient += multiplier.sum() * np.outer(near, near) - (far.T * multiplier) @ far
    return sums, gradient


def outer_sum(x, anchors, start, other, weights):
    """Return the weighted sum of the outer products of the pairs' differences, of shape (d, d)."""
    differences = x[np.repeat(anchors, np.diff(start))] - x[other[start[0] :]]
    return (differences.T * weights) @ differences


def class_energies(z, labels, weight, reach, push_weight, queries):
    """Return the energies, of shape (n_queries, n_classes), with classes in the order of np.unique."""
    k, classes = reach.shape[1], np.unique(labels)
    weight = np.ones(len(z)) if weight is None else weight
    energies = np.empty((len(queries), len(classes)))
    for q, sq_distances in enumerate(squared_distances(queries, z)):
        for c, label in enumerate(classes):
            others = labels != label
            targets = np.sort(sq_distances[~others])[:k]
            push = np.maximum(1 + targets[:, None] - sq_distances[others], 0).sum(axis=0) @ weight[others]
            invasion = np.maximum(reach[others] - sq_distances[others, None], 0).sum(axis=1) @ weight[others]
            energies[q, c] = (targets.sum() + push_weight * push) * k / len(targets) + push_weight * invasion
    return energies


def survey_rows(rows):
    """Return a hash of each row, and the columns' minima and maxima, of shape (2, n_features)."""
    rows, hashes = np.asarray(rows, np.float64), []
    for row in rows:
        total = 0
        for column in np.flatnonzero(row).tolist():
            mixed = (int(row[column].view(np.uint64)) + (column + 1) * 0x9E3779B97F4A7C15) % 2**64
            for _ in range(2):
                mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 % 2**64
            total += mixed ^ mixed >> 32
        hashes.append(total % 2**64)
    extremes = [rows.min(axis=0, initial=np.inf), rows.max(axis=0, initial=-np.inf)]
    return np.array(hashes, np.uint64), np.array(extremes)


def decay(sq_distances, root, rate, height):
    """Return the Gaussian or, with `root`, exponential kernel of the squared distances."""
    exponents = np.sqrt(rate * sq_distances) if root else rate * sq_distances
    return np.where(exponents < 60, height * np.exp(-exponents), 0)


def linear_part(model, X, task):
    """A task's mapped rows, without the constant row that `transform` adds."""
    return model.transform(X, task=task) - model.transform(0 * X[:1], task=task)


def covariance(kernel, left, right):
    """Return the regressor's kernel between two sets of `Points`, without the noise."""
    squares, products = np.square(left.z[:, None] - right.z).sum(axis=2), left.z @ right.z.T
    same_task, same_group = (left.table[at][:, None] == right.table[at] for at in (1, 2))
    r = np.sqrt(kernel.rate * squares)
    return (
        1
        + (kernel.curve + kernel.task_curve * same_task) * (1 + r) * np.exp(-r)
        + (kernel.slopes + kernel.task_slopes * same_task) * products
        + kernel.task_intercept * same_task
        + kernel.group * same_group
        + kernel.near * np.exp(-kernel.near_rate * squares)
    )
