"""From a table with gaps and text to any of the estimators."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from ._estimator.docstrings import documented
from ._io.prepare import ColumnPreparation
from ._io.table_model import TableModel


@documented
def make_table_pipeline(
    estimator: Any,
    *,
    task_column: str | int | None = None,
    categorical: Sequence[str | int] = (),
    standardize: bool = False,
) -> Pipeline:
    """A pipeline that fills gaps, one-hot encodes categories, and passes the task column around both.

    A gap gets its column's median or commonest category. Columns of text, or of pandas' category type, are
    categories. `save` takes the fitted pipeline, and `mtlmnn fit --missing median` makes the same steps.

    Parameters
    ----------
    estimator : estimator
        A clone of it is the last step, "model". The first is "prepare".
    task_column : str, int or None
        The column of X that holds the task, by name or by position from 0. None is the estimator's own
        `task_column`. An estimator with no such parameter, such as `LMNN`, does not get the column.
    categorical : sequence of str or int
        Further columns to encode, such as number codes.
    standardize : bool
        Whether to give the number columns mean 0 and variance 1.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Unfitted.

    Examples
    --------
    >>> import pandas as pd
    >>> from mtlmnn import MultiTaskLMNNClassifier
    >>> X = pd.DataFrame({"mass": [1, 2, None, 9] * 6, "coat": ["pale", "pale", "dark", None] * 6})
    >>> X["farm"], y = ["north"] * 12 + ["south"] * 12, ["hen", "hen", "ewe", "ewe"] * 6
    >>> pipeline = make_table_pipeline(MultiTaskLMNNClassifier(), task_column="farm").fit(X, y)
    >>> pipeline[0].get_feature_names_out().tolist()
    ['mass', 'coat=dark', 'coat=pale', 'farm']
    >>> pipeline.predict(X[:4]).tolist()
    ['hen', 'hen', 'ewe', 'ewe']
    """
    estimator = clone(estimator)
    has_tasks = "task_column" in estimator.get_params()
    if has_tasks:
        task_column = estimator.task_column if task_column is None else task_column
        # The prepared columns end with the task.
        estimator.set_params(task_column=task_column if isinstance(task_column, str | None) else -1)
    preparation = ColumnPreparation(categorical, True, standardize, task_column, keep_task=has_tasks)
    return TableModel(estimator, preparation).pack()
