"""The fit of MultiTaskSVC: one plain linear SVM for each class, on features that join the tasks."""

import os
import threading
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.svm import LinearSVC

from .._data.dataset import Dataset
from .._data.labels import Vocabulary
from .._data.values import places_in, union
from .._model.linear import LinearModel
from .._utils.arrays import Array
from .._utils.memory import require_memory
from .config import Penalties

# liblinear never returns once its sums of squares overflow.
_LARGEST = 1e30
# It has one random generator for the process, and runs without the GIL, so fits in threads take turns.
# A forked child gets a lock of its own, since the thread that held its parent's is not there to release it.
_turns: dict[int, threading.Lock] = {}


def fit_svm(data: Dataset, penalties: Penalties, tol: float, max_iter: int, seed: Any) -> LinearModel:
    labels, scales = data.labels, _block_scales(penalties)
    all_classes, task_of_row = union(labels.classes), labels.task_of_entry
    n_classes, width = len(all_classes), data.X.shape[1] + 1
    needed = 100.0 * len(labels.rows) * width + 16.0 * len(scales) * n_classes * width
    require_memory(needed, "MultiTaskSVC", "Use fewer rows, columns or classes")
    features = _joint_features([data.X[labels.rows_of(task)] for task in range(len(labels.tasks))], scales)
    codes = np.concatenate(
        [
            places_in(all_classes, own)[labels.codes[labels.entries_in(c)]]
            for c, own in enumerate(labels.classes)
        ]
    )
    svm = LinearSVC(C=0.5, loss="hinge", dual=True, fit_intercept=False)
    svm.set_params(tol=tol, max_iter=max_iter, random_state=seed)
    weights, n_iter = np.zeros((len(scales), n_classes, width)), 0
    binary = n_classes == 2
    for code in range(binary, n_classes):
        positive = codes == code
        rows = np.isin(task_of_row, task_of_row[positive])
        # A class that is alone in its tasks still needs a w0 that can lose, for unseen tasks.
        on_all = binary or rows.all() or positive[rows].all()
        with _turns.setdefault(os.getpid(), threading.Lock()):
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
    """1 / sqrt(gamma) for the shared block, then for each task's."""
    gammas = np.array([penalties.shared, *penalties.tasks.values()])
    if gammas.min() == 0:
        raise ValueError("gamma0 and gamma must be above 0 for MultiTaskSVC.")
    if np.isinf(gammas[0]) and np.isinf(gammas[1:]).any():
        raise ValueError("gamma0 and a task's gamma cannot both be inf: that task would have no weights.")
    return gammas**-0.5


def _joint_features(task_rows: list[Array], scales: Array) -> sparse.csr_matrix:
    """Task t's row x as [s0 x, 0, ..., st x, ..., 0], on which one plain SVM solves the whole problem."""
    blocks = [sparse.csr_matrix(np.column_stack([X, np.ones(len(X))])) for X in task_rows]
    own = sparse.block_diag([scale * block for scale, block in zip(scales[1:], blocks, strict=True)])
    features = sparse.hstack([scales[0] * sparse.vstack(blocks), own], format="csr")
    features.eliminate_zeros()
    if np.abs(features.data).max() > _LARGEST:
        raise ValueError(
            f"X over the root of gamma0 or gamma passes {_LARGEST:g}. Standardise X, or raise them."
        )
    return features
