"""What `evaluate` and `demo` measure."""

# By their keys in the JSON. The baselines learn no metric.
BASELINES = {"majority": "majority", "logistic": "logistic", "forest": "forest", "euclidean": "Euclidean"}
METHODS = {
    "euclidean": "Euclidean",
    "per_task": "per-task",
    "union": "union",
    "mt_lmnn": "mt-LMNN",
    "tuned": "tuned",
} | BASELINES
