"""A slow and plainly right NumPy twin for each compiled kernel."""

import numpy as np


def squared_distances(queries, rows):
    differences = np.asarray(queries, np.float64)[:, None] - np.asarray(rows, np.float64)
    return (differences**2).sum(axis=2)


def visible(spans, n_queries, n_rows):
    if spans is None:
        return np.ones((n_queries, n_rows), bool)
    a, b, c, d = spans.T[:, :, None]
    position = np.arange(n_rows)
    return ((a <= position) & (position < b)) | ((c <= position) & (position < d))


def nearest(rows, queries, k, spans=None):
    squares = np.where(visible(spans, len(queries), len(rows)), squared_distances(queries, rows), np.inf)
    squares = np.pad(squares, ((0, 0), (0, k)), constant_values=np.inf)
    order = np.argsort(squares, axis=1, kind="stable")[:, :k]
    squares = np.take_along_axis(squares, order, axis=1)
    return squares, np.where(np.isinf(squares), -1, order)


def partners(start, other):
    return [other[start[a] : start[a + 1]] for a in range(len(start) - 1)]


def measure(z, anchors, start, other, targets):
    reaches, squares = [], []
    for anchor, own, others in zip(anchors, targets, partners(start, other), strict=True):
        reaches.append(max((1 + np.sum((z[anchor] - z[j]) ** 2) for j in own if j >= 0), default=0))
        squares += [np.sum((z[anchor] - z[row]) ** 2) for row in others]
    return np.array(reaches, float), np.array(squares, float)


def hinge(x, upper, anchors, start, other, targets, anchor_weight, smoothing):
    """(smoothed loss, hinge loss, sum of multipliers), and the smoothed loss's derivative by the metric."""
    sums, gradient = np.zeros(3), np.zeros(upper.shape)
    for anchor, own, others, weight in zip(
        anchors, targets, partners(start, other), anchor_weight, strict=True
    ):
        far = x[anchor] - x[others]
        for near in x[anchor] - x[own[own >= 0]]:
            h = np.maximum(1 + np.sum((upper @ near) ** 2) - np.sum((far @ upper.T) ** 2, axis=1), 0)
            smooth = np.where(h < smoothing, h**2 / (2 * smoothing), h - smoothing / 2)
            multiplier = np.minimum(h / smoothing, 1)
            sums += weight * np.array([smooth.sum(), h.sum(), multiplier.sum()])
            gradient += weight * (multiplier.sum() * np.outer(near, near) - (far.T * multiplier) @ far)
    return sums, gradient


def outer_sum(x, anchors, start, other, weights):
    differences = x[np.repeat(anchors, np.diff(start))] - x[other[start[0] :]]
    return (differences.T * weights) @ differences


def class_energies(z, labels, reach, push_weight, queries):
    """Classes are in the order of np.unique."""
    k, classes = reach.shape[1], np.unique(labels)
    energies = np.empty((len(queries), len(classes)))
    for q, squares in enumerate(squared_distances(queries, z)):
        for c, label in enumerate(classes):
            others = labels != label
            targets = np.sort(squares[~others])[:k]
            push = np.maximum(1 + targets[:, None] - squares[others], 0).sum()
            invasion = np.maximum(reach[others] - squares[others, None], 0).sum()
            energies[q, c] = (targets.sum() + push_weight * push) * k / len(targets) + push_weight * invasion
    return energies
