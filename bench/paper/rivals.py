"""The paper's nets and SVMs. They learn from the training part, with settings from the validation part."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import mtlmnn
from bench.knn import percent_wrong, prediction_errors
from bench.paper.splits import Outcome, Split
from bench.problems import Rows

HIDDEN_UNITS = 48
NET_PENALTIES = (0.01, 0.3)
MAX_EPOCHS = 50
PATIENCE = 8
TURNS = 3  # in an epoch, for each task
BATCHES = 4  # in a turn
SVM_COSTS = (0.02, 0.2)
SVM_TOLERANCE = 0.1  # liblinear's own default
MULTI_TASK_SVM_WEIGHTS = tuple(product((2.0, 10.0), (10.0, 100.0)))

Tasks = dict[int, Rows]


def _parts(split: Split) -> list[Tasks]:
    """Training, validation and test rows by task."""
    parts = [split.train, split.validation, split.test]
    if split.unlike_columns:
        scaler = StandardScaler().fit(split.train.X)
        parts = [Rows(scaler.transform(rows.X), rows.y, rows.task) for rows in parts]
    return [rows.by_task() for rows in parts]


def train_net(tasks: Tasks, penalty: float) -> Iterator[dict[int, MLPClassifier]]:
    """Yield, after each epoch, a net with one hidden layer for all tasks and an output layer for each.

    scikit-learn has no such net, but it updates weights in place: so every task gets an MLP whose
    hidden layer is the same pair of arrays, and the tasks take turns.
    """
    rng = np.random.default_rng(0)
    heads = {}
    for task, rows in tasks.items():
        batch = math.ceil(len(rows) / (TURNS * BATCHES))
        head = MLPClassifier((HIDDEN_UNITS,), alpha=penalty, batch_size=batch, learning_rate_init=0.01)
        head.set_params(random_state=task, shuffle=False)
        heads[task] = head.partial_fit(rows.X[:batch], rows.y[:batch], classes=np.unique(rows.y))
        first = next(iter(heads.values()))
        head.coefs_[0], head.intercepts_[0] = first.coefs_[0], first.intercepts_[0]
    for _ in range(MAX_EPOCHS):
        turns = {task: np.array_split(rng.permutation(len(rows)), TURNS) for task, rows in tasks.items()}
        for turn, task in product(range(TURNS), tasks):
            rows = tasks[task][turns[task][turn]]
            heads[task].partial_fit(rows.X, rows.y)
        yield heads


def _tuned_net(train: Tasks, validation: Tasks, test: Tasks) -> Outcome:
    def errors(heads: dict[int, MLPClassifier], tasks: Tasks) -> list[float]:
        return [percent_wrong(head.predict(tasks[task].X), tasks[task].y) for task, head in heads.items()]

    candidates = []
    for penalty in NET_PENALTIES:
        least, best_epoch = np.inf, 0
        for epoch, heads in enumerate(train_net(train, penalty), 1):
            if (error := np.mean(errors(heads, validation))) < least:
                least, best_epoch = error, epoch
                # Training goes on in place, so the test error is noted now. It decides nothing.
                outcome = Outcome(errors(heads, test), {"alpha": penalty, "epoch": epoch})
            elif epoch - best_epoch >= PATIENCE:
                break
        candidates.append((least, outcome))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def multi_task_net(split: Split) -> Outcome:
    return _tuned_net(*_parts(split))


def per_task_net(split: Split) -> Outcome:
    train, validation, test = _parts(split)
    nets = {task: _tuned_net({task: rows}, validation, test) for task, rows in train.items()}
    return Outcome([net.errors[0] for net in nets.values()], {str(t): net.chosen for t, net in nets.items()})


def per_task_svm(split: Split) -> Outcome:
    train, validation, test = _parts(split)
    errors, chosen = [], {}
    for task, rows in train.items():
        models = [LinearSVC(C=cost, loss="hinge", tol=SVM_TOLERANCE, random_state=0) for cost in SVM_COSTS]
        scores = [model.fit(rows.X, rows.y).score(validation[task].X, validation[task].y) for model in models]
        best = models[np.argmax(scores)]
        errors.append(percent_wrong(best.predict(test[task].X), test[task].y))
        chosen[str(task)] = {"C": best.C}
    return Outcome(errors, chosen)


def multi_task_svm(split: Split) -> Outcome:
    def errors(model: "mtlmnn.MultiTaskSVC", rows: Rows) -> list[float]:
        return prediction_errors(model.predict(rows.X, task=rows.task), rows)

    train = split.train
    models = (
        mtlmnn.MultiTaskSVC(gamma0=gamma0, gamma=gamma, tol=SVM_TOLERANCE, random_state=0)
        for gamma0, gamma in MULTI_TASK_SVM_WEIGHTS
    )
    fitted = (model.fit(train.X, train.y, task=train.task) for model in models)
    best = min(fitted, key=lambda model: np.mean(errors(model, split.validation)))
    return Outcome(errors(best, split.test), {"gamma0": best.gamma0, "gamma": best.gamma})
