"""The objective and its targets, written as plain loops."""

import numpy as np

from twins import squared_distances

# The settings under which an estimator solves the stated problem and no other.
AS_STATED = {"scale": None, "retarget": 0, "max_anchors": None}


def targets(X, y, task, k):
    table = np.full((len(X), k), -1)
    for i, sq_distances in enumerate(squared_distances(X, X)):
        peers = [
            j
            for j in np.argsort(sq_distances, kind="stable")
            if j != i and (y[j], task[j]) == (y[i], task[i])
        ]
        table[i, : len(peers[:k])] = peers[:k]
    return table


def loss(X, y, task, metric_of, table, push_weight=1.0, anchor_weight=None, weight=None):
    """Pull plus push over all triples. `metric_of` maps each task to its whole metric."""
    total, weight = 0.0, np.ones(len(X)) if weight is None else np.asarray(weight)
    for i, row_targets in enumerate(table):
        differences = X - X[i]
        sq_distances = np.sum(differences @ metric_of[task[i]] * differences, axis=1)
        others = (task == task[i]) & (y != y[i])
        for j in row_targets[row_targets >= 0]:
            hinges = np.maximum(0, 1 + sq_distances[j] - sq_distances[others])
            term = sq_distances[j] + push_weight * hinges @ weight[others]
            total += term * (weight if anchor_weight is None else anchor_weight)[i]
    return total


def penalty(weight, excess):
    return 0.0 if np.isinf(weight) else weight * np.sum(excess**2)


def objective(model, X, y, task, anchor_weight=None, weight=None):
    """The objective of a model fitted with scale=None, from its public attributes."""
    names = model.tasks_.tolist()
    gamma = model.gamma if isinstance(model.gamma, dict) else dict.fromkeys(names, model.gamma)
    total = penalty(model.gamma0, model.shared_metric_ - np.eye(X.shape[1]))
    metric_of = {name: model.shared_metric_ + model.task_metrics_[name] for name in names}
    total += sum(penalty(gamma[name], model.task_metrics_[name]) for name in names)
    for group, members in (model.task_groups or {}).items():
        total += penalty(gamma[group], model.group_metrics_[group])
        for name in members:
            metric_of[name] += model.group_metrics_[group]
    return total + loss(
        X, y, task, metric_of, model.target_neighbors_, model.push_weight, anchor_weight, weight
    )


def lower_bound(model, push_weight=1.0):
    """The bound on the optimum that `dual_gap_` implies."""
    return model.objective_ - model.dual_gap_ * max(model.objective_, push_weight)


def assert_same_optimum(*models):
    """No model may beat what another has proven to be impossible."""
    assert max(map(lower_bound, models)) <= min(model.objective_ for model in models) * (1 + 1e-9) + 1e-12
