"""`task_similarity`: how alike the tasks' answers for the same rows are."""

import numpy as np

from .._data.values import places_in, union
from .._metric.rows import ReferenceSet
from .._preprocessing.column_stats import sample_rows
from .._tuning.folds import PredictProba
from .._utils.arrays import Array, batches


def answer_correlations(reference: ReferenceSet, predict_proba: PredictProba) -> Array:
    """Return the correlations between the tasks' probabilities, of shape (n_tasks, n_tasks).

    Each class's probability is centred on its mean in the task. The columns of a 2-D y share the classes that
    they name alike. A task whose answer never changes is like only those that always give the same answer.
    """
    labels = reference.labels
    rows, classes, n_tasks = sample_rows(labels.labelled_rows), union(labels.classes), len(labels.tasks)
    places = [places_in(classes, own) for own in labels.classes]
    products, means = np.zeros((n_tasks, n_tasks)), np.zeros((n_tasks, len(classes)))
    for batch in batches(len(rows), means.size / 8):
        X = reference.rows.take(rows[batch])
        answers = np.zeros((n_tasks, len(X), len(classes)))
        for task, proba in enumerate(answers):
            proba[:, places[labels.column(task)]] = predict_proba(X, [(task, np.arange(len(X)))])
        products += np.tensordot(answers, answers, ((1, 2), (1, 2))) / len(rows)
        means += answers.sum(axis=1) / len(rows)
    covariances = products - means @ means.T
    varies = covariances.diagonal() > 1e-12
    deviations = np.sqrt(np.where(varies, covariances.diagonal(), np.inf))
    correlations = (covariances / deviations / deviations[:, None]).clip(-1, 1)
    correlations[np.ix_(~varies, ~varies)] = means[~varies].argmax(1) == means[~varies].argmax(1)[:, None]
    np.fill_diagonal(correlations, 1)
    return correlations
