"""The fit of `MultiTaskSVC`: one ordinary linear SVM for each class, on features that join the tasks.

Task t classifies by the weights w0 + wt, under the penalty gamma0 |w0|^2 plus the sum of gamma_t |wt|^2.
Giving each row one copy of its features for w0 and one for its task's wt, each divided by the root of its
gamma, turns that into a standard SVM.
"""

import os
import threading
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.svm import LinearSVC

from .._data.dataset import Dataset
from .._data.labels import Vocabulary
from .._data.row_weights import MAX_WEIGHT
from .._data.values import places_in, union
from .._model.linear import LinearModel
from .._utils.arrays import Array
from .._utils.memory import require_memory
from .config import Penalties

# liblinear has one random generator for the process, and runs without the GIL, so fits in threads take turns.
# There is a lock for each process id, since a forked child lacks the thread that may hold its parent's lock.
_locks: dict[int, threading.Lock] = {}


def fit_svm(data: Dataset, penalties: Penalties, tol: float, max_iter: int, seed: Any) -> LinearModel:
    """Fit one-vs-rest classifiers on dense data, and return their weights.

    `tol`, `max_iter` and the random state `seed` go to scikit-learn's `LinearSVC`.
    """
    labels, scales = data.labels, _block_scales(penalties)
    all_classes, task_of_row = union(labels.classes), labels.task_of_entry
    n_classes, width = len(all_classes), data.X.shape[1] + 1
    needed = 100.0 * len(labels.rows) * width + 16.0 * len(scales) * n_classes * width
    require_memory(needed, "MultiTaskSVC", "Use fewer rows, columns or classes")
    features = _joint_features([data.X[labels.rows_of(task)] for task in range(len(labels.tasks))], scales)
    codes = labels.codes.copy()  # to become indices into all_classes
    for column, classes in enumerate(labels.classes):
        codes[labels.entries_in(column)] = places_in(all_classes, classes)[codes[labels.entries_in(column)]]
    # liblinear minimises |w|**2 / 2 + C * loss, so this C weighs the two equally.
    svm = LinearSVC(C=0.5, loss="hinge", dual=True, fit_intercept=False)
    svm.set_params(tol=tol, max_iter=max_iter, random_state=seed)
    weights, n_iter = np.zeros((len(scales), n_classes, width)), 0
    binary = n_classes == 2
    for code in [1] if binary else range(n_classes):
        positive = codes == code
        rows = np.isin(task_of_row, task_of_row[positive])
        # A class is learned only in the tasks that have it. But if it is alone there, it is set against all
        # other rows, since its shared weights must be able to lose in an unseen task.
        on_all = binary or rows.all() or positive[rows].all()
        with _locks.setdefault(os.getpid(), threading.Lock()):
            svm.fit(*((features, positive) if on_all else (features[rows], positive[rows])))
        weights[:, code] = svm.coef_.reshape(len(scales), width) * scales[:, None]
        n_iter = max(n_iter, int(svm.n_iter_))
    if binary:
        weights[:, 0] = -weights[:, 1]
    return LinearModel(
        Vocabulary(labels.tasks, labels.classes, labels.multi_label),
        labels.task_classes,
        shared_coef=weights[0, :, :-1].copy(),
        shared_intercept=weights[0, :, -1].copy(),
        task_coef=weights[1:, :, :-1].copy(),
        task_intercept=weights[1:, :, -1].copy(),
        n_iter=n_iter,
    )


def _block_scales(penalties: Penalties) -> Array:
    """Return 1 / sqrt(gamma) for the shared weights and then for each task's, in shape (1 + n_tasks,)."""
    gammas = np.array([penalties.shared, *penalties.tasks.values()])
    if gammas.min() == 0:
        raise ValueError("gamma0 and gamma must be above 0 for MultiTaskSVC.")
    if np.isinf(gammas[0]) and np.isinf(gammas[1:]).any():
        raise ValueError("gamma0 and a task's gamma cannot both be inf: that task would have no weights.")
    return gammas**-0.5


def _joint_features(task_rows: list[Array], scales: Array) -> sparse.csr_matrix:
    """Return all tasks' rows, with row x of task t as [s0 x, 0, ..., st x, ..., 0] for the `scales` s.

    x ends in a 1 for the intercept, so the shape is (n_rows, (1 + n_tasks) * (n_features + 1)).
    """
    blocks = [sparse.csr_matrix(np.column_stack([X, np.ones(len(X))])) for X in task_rows]
    per_task = sparse.block_diag([scale * block for scale, block in zip(scales[1:], blocks, strict=True)])
    features = sparse.hstack([scales[0] * sparse.vstack(blocks), per_task], format="csr")
    features.eliminate_zeros()
    if np.abs(features.data).max() > MAX_WEIGHT:  # liblinear never returns once its sums overflow
        raise ValueError(
            f"X over the root of gamma0 or gamma passes {MAX_WEIGHT:g}. Standardise X, or raise them."
        )
    return features
