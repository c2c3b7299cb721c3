"""What `write_e86f574.py` stored with that release, and what is asked of it."""

from unittest.mock import ANY

import numpy as np
import pandas as pd
from scipy import sparse

from mtlmnn import (
    LMNN,
    IdealizedKernel,
    MultiTaskLMNN,
    MultiTaskLMNNClassifier,
    MultiTaskLMNNClassifierCV,
    MultiTaskSVC,
    make_table_pipeline,
)
from released import ATTRIBUTES, CODES, LABELS, SITE, TABLE, TIGHT, X, Y, flat, thinned

RANDOM = np.random.RandomState(1)
# Thin factors need at least 96 rows and columns.
THIN_Y, THIN_SITE = np.arange(100) % 4, np.repeat(["north", "south"], 50)
THIN = (RANDOM.normal(size=(100, 96)) + np.eye(4, 96)[THIN_Y] * 4).round(2).astype(np.float32)
# Rows stay sparse past 1,024 columns and four million cells.
SPARSE_Y, SPARSE_SITE = np.arange(2052) % 3, np.repeat(["north", "south"], 1026)
SPARSE = sparse.csr_array(
    (
        RANDOM.uniform(1, 2, 2 * 2052).astype(np.float32),
        np.column_stack(
            [SPARSE_Y + 3 * RANDOM.randint(4, size=2052), RANDOM.randint(12, 2048, 2052)]
        ).ravel(),
        np.arange(0, 2 * 2052 + 1, 2),
    ),
    shape=(2052, 2048),
)
GAPPY = TABLE.drop(columns="y").mask(np.eye(36, 5, dtype=bool) & (np.arange(5) < 4))
BLEND = [
    {"decision": "gaussian", "weight": 2, "calibration": [3.0, 0.5, 0.1]},
    {"decision": "laplace", "scale": "rank", "diagonal": 2},
    {"decision": "soft", "scale": "asinh"},
    {"decision": "vote", "n_voters": 5, "reference": "pooled"},
]
COMMAND_LINE = {
    "command_line": "--categorical hue --standardize --missing median",
    "command_line_tuned": "--ignore hue --tune",
}


def rows_for(name):
    """The X that the model of this name takes."""
    if name.startswith("command_line"):
        return TABLE if name == "command_line" else TABLE[list("abc")]
    return {"thin": THIN, "sparse": SPARSE, "pipeline": GAPPY}.get(name.partition("_")[0], X)


def with_novelty(model):
    model.score_samples(X, task=SITE)
    return model


def fitted_models(lazy):
    """`lazy` turns an array into a Dask array."""
    classifier, tuned = MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
    blend = {"decision": "blend", "blend": BLEND, "borrow": 0.5, "temperature": [1.2, 2.0]}
    return {
        "lmnn": LMNN().fit(X, Y),
        "lmnn_rank": LMNN(scale="rank", n_components=2).fit(X, Y),
        "kernel": IdealizedKernel("rbf", n_components=2).fit(X[:18], Y[:18]),
        "svc": MultiTaskSVC().fit(X, Y, task=SITE),
        "learner": MultiTaskLMNN(scale="asinh").fit(X, Y, task=SITE),
        "weighted": classifier(decision="energy", class_weight="balanced").fit(
            X, Y, task=SITE, sample_weight=np.arange(36) % 4
        ),
        "blend": classifier(**blend, unseen_task="shared").fit(X, Y, task=SITE),
        "blend_added_task": classifier(**blend)
        .fit(X, Y, task=SITE)
        .add_task(X[:12] + 0.1, np.array(["elm", "fir"] * 6), task="east"),
        "several_labels": classifier(decision="laplace", diagonal=1).fit(X, LABELS),
        "novelty": with_novelty(classifier().fit(X, Y, task=SITE)),
        "tuned": with_novelty(tuned(random_state=0).fit(X, Y, task=SITE)),
        "thin": classifier().fit(THIN, THIN_Y, task=THIN_SITE),
        "sparse": classifier(1, n_components=2, random_state=0).fit(SPARSE, SPARSE_Y, task=SPARSE_SITE),
        "sparse_euclidean": classifier(1, gamma0=np.inf, gamma=np.inf).fit(
            SPARSE, SPARSE_Y, task=SPARSE_SITE
        ),
        "pipeline": make_table_pipeline(tuned(random_state=0), task_column="site").fit(GAPPY, Y),
        "pipeline_lmnn": make_table_pipeline(LMNN(), task_column="site", standardize=True).fit(GAPPY, Y),
        "sampled": classifier(max_fetched_rows=24).fit(lazy(X), CODES, task=SITE),
    }


def answers(name, model):
    """All that a model says through its public methods and attributes, as flat arrays by name."""
    rows, found = rows_for(name), {}
    rows = rows.iloc[3::4] if isinstance(rows, pd.DataFrame) else rows[3:36:4] * 1.05
    estimator, methods = model, ["transform", "predict", "predict_proba", "kneighbors", "explain"]
    if hasattr(model, "steps"):
        estimator, rows = model[-1], model[0].transform(rows)
        methods.remove("explain")  # the two columns of a category tie, and rounding orders them
    if name in ("novelty", "tuned"):  # any other would calibrate now, with today's solver
        methods.append("score_samples")
    if name.startswith("sparse"):  # many rows are equally near
        methods = ["predict", "predict_proba"]
    tasks = [None] if name.startswith("pipeline") else list(getattr(estimator, "tasks_", [None]))
    for task in tasks + ["unseen"] * (name == "blend"):
        for method in (method for method in methods if hasattr(estimator, method)):
            keywords = {} if task is None else {"task": task}
            answer = getattr(estimator, method)(rows, **keywords)
            if method == "explain":  # the release's contributions were parts of distances, which favour noise
                answer = (*answer[:2], [ANY] * answer.columns.size)
            found[f"{method} {task}"] = answer
    for attribute in (*ATTRIBUTES, "scale_", "fetched_rows_"):
        is_huge = name.startswith("sparse") and "metric" in attribute
        if not is_huge and hasattr(estimator, attribute):
            found[attribute] = getattr(estimator, attribute)
    return {key: thinned(flat(value)) for key, value in found.items()}


INTERRUPTED = {
    "lmnn": (LMNN(**TIGHT), (X, Y), {}),
    "weighted": (MultiTaskLMNN(scale="rank", **TIGHT), (X, Y), {"task": SITE, "sample_weight": 1 + CODES}),
    "thin": (MultiTaskLMNN(tol=1e-3), (THIN, THIN_Y), {"task": THIN_SITE}),
    # It is stopped in its refit, so the file holds a whole search too.
    "tuned": (
        MultiTaskLMNNClassifierCV(gamma0s=[20.0], cv=2, random_state=0, **TIGHT),
        (X, Y),
        {"task": SITE},
    ),
}
