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

    def own_columns(self) -> TableColumns:
        """The columns of a model that was fitted in Python."""
        if (preparation := self.preparation) is not None:
            names = preparation.names_ or preparation.features
            features = [name for name in names if name != preparation.task_]
            return TableColumns(names, features, [], preparation.task_, named=preparation.named_)
        named = hasattr(self.estimator, "feature_names_in_")
        made_up = (f"column{at + 1}" for at in range(self.estimator.n_features_in_))
        names = list(self.estimator.feature_names_in_ if named else made_up)
        task = None if self.task_position is None else names[self.task_position]
        return TableColumns(names, [name for name in names if name != task], [], task, named=named)

    def inputs(self, X: pd.DataFrame, task: np.ndarray | None) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The estimator's X and keywords for the feature columns `X`, with the tasks where it wants them."""
        X, position = X.copy(deep=False), self.task_position
        if (preparation := self.preparation) is not None:
            X = X.assign(**{preparation.task_: task}) if preparation.task_ else X
            X = preparation.transform(X if preparation.named_ else X[preparation.names_])
        elif position is not None:
            X.insert(position, "", task)
        X.columns = getattr(self.estimator, "feature_names_in_", range(X.shape[1]))
        return X, {} if task is None or position is not None else {"task": task}
