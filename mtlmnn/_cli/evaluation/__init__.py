"""`mtlmnn evaluate` and `mtlmnn demo`: our estimators beside ordinary ones, on held-out rows.

`commands` runs the two and prints the report. `comparison` draws the splits, and works out the report from
each method's answers. `methods` fits the methods on one split, with the help of `baselines`, and
`amounts` those for `--target`.
"""

# The title of each method, by its name in `--methods` and in the JSON. The parser reads this, so this file
# must not import scikit-learn.
METHODS = {
    "euclidean": "Euclidean",
    "per_task": "per-task",
    "union": "union",
    "mt_lmnn": "mt-LMNN",
    "tuned": "tuned",
    "majority": "majority",
    "logistic": "logistic",
    "forest": "forest",
}
# Those for `--target`.
AMOUNT_METHODS = {name: name.replace("_", " ") for name in ("regressor", "task_mean", "ridge", "boosting")}
