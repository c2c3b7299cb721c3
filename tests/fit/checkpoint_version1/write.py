"""How checkpoint.npz was written. That file stands for users' files, so never write it again."""

import sys
from pathlib import Path

import numpy as np

from mtlmnn import MultiTaskLMNN

# Every setting that a checkpoint records, so that no default matters.
SETTINGS = {
    "n_neighbors": 2,
    "gamma0": 1.0,
    "gamma": 10.0,
    "push_weight": 1.0,
    "scale": None,
    "retarget": 1,
    "tol": 1e-5,
    "max_iter": 200,
    "task_column": None,
    "task_groups": None,
    "unseen_task": "error",
    "n_components": None,
    "max_anchors": None,
    "early_stopping": False,
    "validation_fraction": 0.2,
    "scoring": None,
    "warm_start": False,
    "random_state": 0,
}


def rows():
    """Whole-number arithmetic gives the same rows everywhere, which a random generator does not promise."""
    n = np.arange(60, dtype=np.int64)
    X = (n[:, None] + 3) ** 3 * [37, 101, 211] % 1009 / 256 + (n % 3)[:, None] * [1, 0, -1]
    return X, n % 3, n % 2


if __name__ == "__main__":
    X, y, task = rows()
    model = MultiTaskLMNN(**SETTINGS, checkpoint=Path(__file__).with_name("checkpoint.npz"))
    model.set_params(callback=lambda record: record["round"] == 3 and sys.exit()).fit(X, y, task=task)
