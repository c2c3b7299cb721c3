"""An estimator together with what it needs to work on a table: its columns and their preparation."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from .._data.values import names_of
from .._estimator.base import record_table, recorded_table
from .prepare import ColumnPreparation
from .tables.columns import TableColumns


@dataclass(frozen=True)
class TableModel:
    estimator: Any
    preparation: ColumnPreparation | None = None
    columns: TableColumns | None = None  # None if the estimator was fitted in Python

    @classmethod
    def unpack(cls, model: Any) -> "TableModel":
        """Take apart what `pack` made, or wrap a bare estimator."""
        preparation = None
        if isinstance(model, Pipeline) and len(model) == 2 and isinstance(model[0], ColumnPreparation):
            preparation, model = model[0], model[1]
        recorded = recorded_table(model)
        columns = None if recorded is None else TableColumns(**recorded)
        if columns is not None:
            names = columns.features if preparation is None else list(preparation.get_feature_names_out())
            if names != list(getattr(model, "feature_names_in_", ())):
                columns = None  # it has since been fitted to other data
        return cls(model, preparation, columns)

    def pack(self) -> Any:
        """Return one object that predicts from unprepared columns, and keeps everything when saved again."""
        if self.columns is not None:
            record_table(self.estimator, asdict(self.columns))
        if self.preparation is None:
            return self.estimator
        return Pipeline([("prepare", self.preparation), ("model", self.estimator)])

    @property
    def tasks(self) -> list[Any]:
        return names_of(self.estimator.tasks_) if hasattr(self.estimator, "tasks_") else []

    @property
    def has_several_labels(self) -> bool:
        return isinstance(getattr(self.estimator, "classes_", None), list)

    @property
    def task_position(self) -> int | None:
        """Where the estimator's own `task_column` is among the columns that it was fitted on."""
        column = getattr(self.estimator, "task_column", None)
        if isinstance(column, str):
            return list(self.estimator.feature_names_in_).index(column)
        return None if column is None else column % self.estimator.n_features_in_

    def call(self, method: str, X: pd.DataFrame, task: np.ndarray | None) -> Any:
        """Call the estimator on the feature columns `X`, giving it the tasks in the way it expects."""
        X = self.preparation.transform(X) if self.preparation else X.copy(deep=False)
        names = getattr(self.estimator, "feature_names_in_", None)
        keywords = {}
        if (position := self.task_position) is not None:
            X.insert(position, "", task)
        elif task is not None:
            keywords["task"] = task
        X.columns = range(X.shape[1]) if names is None else names
        return getattr(self.estimator, method)(X, **keywords)
