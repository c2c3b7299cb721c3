"""The encoder as a step of a pipeline, and the parts of a model file.

`ColumnPreparation` is that step. `TableModel` holds an estimator with any such step, and with the
`TableColumns` of its training files.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._base.base import record_table, recorded_table
from ._base.docstrings import documented
from ._base.migrations import upgrade_preparation
from ._base.state import output_setting, with_output_setting
from ._dask.collections import computed, is_lazy_table, require_stable_order
from ._dask.sampling import row_limit
from ._data.columns import encoder_of, find_column, task_position
from ._data.containers import as_table, as_values
from ._data.encoder import Encoder
from ._data.sparse_rows import as_dense
from ._data.values import names_of
from ._utils.text import quote_names


@documented
def make_table_pipeline(
    estimator: Any,
    *,
    task_column: str | int | None = None,
    categorical: Sequence[str | int] = (),
    standardize: bool = False,
) -> Pipeline:
    """A pipeline that encodes a table for an estimator that takes only numbers, such as `LMNN`.

    The multi-task estimators do better without it: they have the same encoder built in, and so know which
    encoded columns belong together. `save` takes the fitted pipeline.

    Parameters
    ----------
    estimator : estimator
        A clone of it is the last step, "model". The first is "prepare".
    task_column : str, int or None
        The column of X that holds the task, by name or by position from 0. None is the estimator's own
        `task_column`. An estimator with no such parameter does not get the column.
    categorical : sequence of str or int
        Further columns that hold categories, such as number codes.
    standardize : bool
        Whether to give the number columns mean 0 and variance 1.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Unfitted.

    Examples
    --------
    >>> import pandas as pd
    >>> from mtlmnn import LMNN
    >>> X = pd.DataFrame({"mass": [1, 2, None, 9] * 6, "coat": ["pale", "pale", "dark", "dark"] * 6})
    >>> pipeline = make_table_pipeline(LMNN()).fit(X, ["hen", "hen", "ewe", "ewe"] * 6)
    >>> pipeline[0].get_feature_names_out().tolist()
    ['mass', 'mass is missing', 'coat=dark', 'coat=pale']
    """
    estimator = clone(estimator)
    has_tasks = "task_column" in estimator.get_params()
    if has_tasks:
        task_column = estimator.task_column if task_column is None else task_column
        # The prepared columns end with the task.
        estimator.set_params(task_column=task_column if isinstance(task_column, str | None) else -1)
    return TableModel(estimator, ColumnPreparation(categorical, standardize, task_column, has_tasks)).pack()


class ColumnPreparation(TransformerMixin, BaseEstimator):
    """The first step of `make_table_pipeline`. It gives the encoded columns, then the task if `keep_task`.

    Attributes
    ----------
    names_ : list of str
        All columns of X. If they had no names, `named_` is false and these are "column1" and so on.
    task_ : str or None
        The name of the task column.
    encoder_ : Encoder
    means_, scales_ : ndarray or None
        Of the first encoded columns, which are in no bundle, if `standardize`.
    """

    def __init__(
        self,
        categorical: Sequence[str | int] = (),
        standardize: bool = False,
        task_column: str | int | None = None,
        keep_task: bool = True,
    ) -> None:
        self.categorical = categorical
        self.standardize = standardize
        self.task_column = task_column
        self.keep_task = keep_task

    def fit(self, X: Any, y: Any = None) -> "ColumnPreparation":
        """Fit the encoder, to a sample if X is a very large Dask DataFrame."""
        if _is_lazy_frame(X):
            n_rows = len(X)
            if (limit := row_limit("auto", n_rows, n_rows * X.shape[1])) < n_rows:
                X = X.sample(frac=limit / n_rows, random_state=0)
        table, self.names_, self.named_ = _read_table(X)
        names = self.names_
        self.task_ = None if self.task_column is None else names[find_column(self.task_column, names)]
        listed = [self.categorical] if isinstance(self.categorical, str | int) else self.categorical
        chosen = [names[find_column(column, names, "categorical")] for column in listed]
        left_out = {self.task_, *table.index_columns()}.difference(chosen) | {self.task_}
        features = [name for name in names if name not in left_out]
        categorical = [at for at, name in enumerate(features) if name in chosen]
        table = table.columns(list(map(names.index, features)))
        self.encoder_, rows = Encoder.fit_transform(table, features, categorical)
        self.means_ = self.scales_ = None
        if self.standardize:
            scalars = rows[:, : len(features) - len(self.encoder_.bundles)]
            self.means_, self.scales_ = scalars.mean(axis=0), np.where(np.ptp(scalars, 0), scalars.std(0), 1)
        return self

    def transform(self, X: Any) -> Any:
        """Return a DataFrame of shape (n_rows, n_prepared_columns).

        A Dask DataFrame stays one, so that the next step can compute it together with y.
        """
        check_is_fitted(self, "encoder_")
        if _is_lazy_frame(X) and (output_setting(self) or get_config()["transform_output"]) == "default":
            from dask.dataframe.utils import make_meta

            return X.map_partitions(self._prepare, meta=self._prepare(make_meta(X)), enforce_metadata=False)
        require_stable_order(X)
        return self._prepare(computed(X))

    def _prepare(self, X: Any) -> pd.DataFrame:
        """Transform rows that are in memory. Columns are matched by position unless both sides have names."""
        table, names, named = _read_table(X)
        if not (named and self.named_):
            if len(names) != len(self.names_):
                raise ValueError(f"X has {len(names)} columns, but the fit had {len(self.names_)}.")
            names = self.names_
        encoder, tasks = self.encoder_, self._kept_task
        if absent := [name for name in [*encoder.names, *tasks] if name not in names]:
            raise ValueError(f"X has no column {quote_names(absent)}.")
        features = table.columns(list(map(names.index, encoder.names)))
        encoder.require_matches(features, are_new_tasks=False)
        rows = np.empty((0, len(encoder.sources))) if not table.n_rows else encoder.transform(features)
        rows = rows.astype(np.float64)
        if self.means_ is not None:
            rows[:, : len(self.means_)] = (rows[:, : len(self.means_)] - self.means_) / self.scales_
        index = X.index if isinstance(X, pd.DataFrame) else None
        prepared = pd.DataFrame(rows, index, encoder.encoded_names, copy=False)
        return prepared.assign(**{name: table.column(names.index(name)) for name in tasks})

    @property
    def n_features_in_(self) -> int:
        """The number of columns that X had, with the task column."""
        return len(self.names_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns. As in scikit-learn, the attribute is absent if they had none."""
        if not self.named_:
            raise AttributeError("The columns of X had no names.")
        return np.array(self.names_, dtype=object)

    @property
    def _kept_task(self) -> list[str]:
        return [self.task_] if self.task_ and self.keep_task else []

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the output columns. That of a category reads "column=category"."""
        return np.array([*self.encoder_.encoded_names, *self._kept_task], dtype=object)

    def __getstate__(self) -> dict[str, Any]:
        """The encoder goes as plain values, so that a pickle does not name its classes."""
        state = dict(super().__getstate__())
        return state | {"encoder_": self.encoder_.to_state()} if "encoder_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade_preparation(state) if "fill" in state else dict(state)
        if "encoder_" in state:
            state["encoder_"] = Encoder.from_state(state["encoder_"])
        super().__setstate__(state)

    def to_state(self) -> dict[str, Any]:
        """Return the parameters and the fitted attributes, as plain values that a model file can hold."""
        learned = {name[:-1]: value for name, value in self.__getstate__().items() if name.endswith("_")}
        return {"parameters": self.get_params(), **learned, "output": output_setting(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ColumnPreparation":
        """Return the fitted step that `to_state` described."""
        learned = {f"{name}_": value for name, value in state.items() if name not in ("parameters", "output")}
        preparation = cls()
        preparation.__setstate__(state["parameters"] | learned)
        return with_output_setting(preparation, state["output"])


def _is_lazy_frame(X: Any) -> bool:
    return is_lazy_table(X) and hasattr(X, "columns")


def _read_table(X: Any) -> tuple[Any, list[str], bool]:
    """Return X as a `Table`, its columns' names as text, and whether X came with names."""
    X = computed(X)
    table: Any = as_table(X) or as_table(pd.DataFrame(as_values(as_dense(X))))
    if repeated := [name for name in set(table.names) if table.names.count(name) > 1]:
        raise ValueError(f"X has several columns named {quote_names(repeated)}.")
    named = any(isinstance(name, str) for name in table.names)
    return table, [str(name) if named else f"column{at + 1}" for at, name in enumerate(table.names)], named


@dataclass(frozen=True)
class TableColumns:
    """The columns of the files that `mtlmnn fit` read. The model keeps this, to find them in other files."""

    names: list[str]  # every column, in the order of the first file
    features: list[str]
    labels: list[str]
    task: str | None = None
    task_per_file: bool = False
    named: bool = True  # false if the files had no header, so that the names were made up from positions
    layout: dict[str, Any] = field(default_factory=dict)  # how the first file was read, such as its separator


@dataclass(frozen=True)
class TableModel:
    """A fitted estimator, with all that is needed to apply it to a table.

    Users see the packed form instead: the estimator itself, or a pipeline if there is a `preparation`.
    """

    estimator: Any
    preparation: ColumnPreparation | None = None
    columns: TableColumns | None = None  # None if the estimator was fitted in Python

    @classmethod
    def unpack(cls, model: Any) -> "TableModel":
        """Return the parts of what `pack` made, or of a bare estimator."""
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
        """The names of the tasks, or [] for an estimator that has none."""
        return names_of(self.estimator.tasks_) if hasattr(self.estimator, "tasks_") else []

    @property
    def has_several_labels(self) -> bool:
        """Whether the estimator was fitted to several label columns, each of which is a task."""
        return isinstance(getattr(self.estimator, "classes_", None), list)

    @property
    def encoder(self) -> Encoder:
        """The encoder that reads the user's feature columns."""
        return encoder_of(self.estimator) if self.preparation is None else self.preparation.encoder_

    def infer_columns(self) -> TableColumns:
        """Return the columns that a model expects if it was fitted in Python, and so has no `columns`."""
        if (preparation := self.preparation) is not None:
            names, features = preparation.names_, list(self.encoder.names)
            return TableColumns(names, features, [], preparation.task_, named=preparation.named_)
        named = hasattr(self.estimator, "feature_names_in_")
        made_up = (f"column{at + 1}" for at in range(self.estimator.n_features_in_))
        names = list(self.estimator.feature_names_in_ if named else made_up)
        task = None if (position := task_position(self.estimator)) is None else names[position]
        return TableColumns(names, [name for name in names if name != task], [], task, named=named)

    def prepare(self, X: pd.DataFrame, task: np.ndarray | None) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Return the X and the keywords with which to call the estimator on some rows.

        `X` has the feature columns, and `task` has shape (n_rows,). The tasks go into the returned X if the
        estimator has a `task_column`, and otherwise into the keywords.
        """
        X, position = X.copy(deep=False), task_position(self.estimator)
        if (preparation := self.preparation) is not None:
            X = X.assign(**{preparation.task_: task}) if preparation.task_ else X
            X = preparation.transform(X if preparation.named_ else X[preparation.names_])
        elif position is not None:
            X.insert(position, "", task)
        X.columns = getattr(self.estimator, "feature_names_in_", range(X.shape[1]))
        return X, {} if task is None or position is not None else {"task": task}
