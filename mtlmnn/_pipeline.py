"""From a table with gaps and text to any of the estimators.

`ColumnPreparation` is the step that fills gaps and encodes categories. `TableModel` holds an estimator with
that step and with the `TableColumns` of its training files: the three parts of a model file.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from ._base.base import record_table, recorded_table
from ._base.docstrings import documented
from ._base.state import output_setting, with_output_setting
from ._dask.collections import computed, is_lazy_table, require_stable_order
from ._dask.sampling import row_limit
from ._data.containers import as_table, densify
from ._data.values import names_of
from ._utils.text import as_texts, find_values, is_word, quote_names

# The most categories in one column, each of which becomes a dense column. It bounds the memory, and catches
# a column of ids. Chosen by judgement.
MAX_CATEGORIES = 1_000

# The fitted attributes that a model file stores. Older files lack those that describe the input.
_LEARNED = ("number_columns", "medians", "means", "scales", "categories", "modes")
_INPUT = ("names", "named", "task")
# What `pandas.api.types.infer_dtype` calls columns of numbers and of times.
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TIMES = ("datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period")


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


class ColumnPreparation(TransformerMixin, BaseEstimator):
    """Fills gaps and encodes categories, as the first step of `make_table_pipeline` and of `mtlmnn fit`.

    The output has the number columns first, then one column of 0 and 1 for each category, and last the task
    if `keep_task`. A category that `fit` did not see gives only zeros.

    Parameters
    ----------
    categorical : sequence of str or int
        Columns to encode, beside those that hold text or have pandas' category type.
    fill : bool
        Whether a gap gets its column's median or commonest category.
    standardize : bool
        Whether to give the number columns mean 0 and variance 1.
    task_column : str, int or None
        The column that holds the task. It is never altered.
    keep_task : bool
        Whether the output has the task column.

    Attributes
    ----------
    names_ : list of str
        All columns of X. If they had no names, `named_` is false and these are "column1" and so on.
    task_ : str or None
        The name of the task column.
    number_columns_ : list of str
        The columns that are not encoded.
    medians_, means_, scales_ : ndarray of shape (n_number_columns,) or None
        None unless `fill`, or `standardize`, asks for them.
    categories_, modes_ : dict
        By encoded column, its sorted categories as text, and with `fill` the commonest of them.
    """

    # Pickles and model files of the first release lack these attributes.
    task_column: str | int | None = None
    keep_task = True
    task_: str | None = None
    named_ = True
    names_: list[str] | None = None

    def __init__(
        self,
        categorical: Sequence[str | int] = (),
        fill: bool = False,
        standardize: bool = False,
        task_column: str | int | None = None,
        keep_task: bool = True,
    ) -> None:
        self.categorical = categorical
        self.fill = fill
        self.standardize = standardize
        self.task_column = task_column
        self.keep_task = keep_task

    def fit(self, X: Any, y: Any = None) -> "ColumnPreparation":
        """Learn the medians, scales and categories, from a sample if X is a very large Dask DataFrame."""
        if _is_lazy_frame(X):
            n_rows = len(X)
            if (limit := row_limit("auto", n_rows, n_rows * X.shape[1])) < n_rows:
                X = X.sample(frac=limit / n_rows, random_state=0)
        X, self.named_ = _as_frame(X)
        self.names_ = names = list(X)
        self.task_ = (
            None if self.task_column is None else _find_column(self.task_column, names, "task_column")
        )
        listed = [self.categorical] if isinstance(self.categorical, str | int) else self.categorical
        chosen = [_find_column(name, names, "categorical") for name in listed]
        chosen += [name for name in names if name not in (*chosen, self.task_) and _holds_categories(X[name])]
        self.number_columns_ = [name for name in names if name not in (*chosen, self.task_)]
        self.medians_ = self.means_ = self.scales_ = None
        if self.number_columns_ and self.fill:
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            self.medians_ = imputer.fit(self._read_numbers(X)).statistics_
        if self.number_columns_ and self.standardize:
            scaler = StandardScaler().fit(self._read_numbers(X))
            self.means_, self.scales_ = scaler.mean_, scaler.scale_
        self.categories_: dict[str, list[str]] = {}
        self.modes_: dict[str, str] = {}
        for name in (name for name in chosen if name != self.task_):
            counts = pd.Series(as_texts(X[name]), dtype=object).value_counts().sort_index()
            if len(counts) > MAX_CATEGORIES:
                raise ValueError(
                    f"column {name!r} has {len(counts):,} categories, and the limit is "
                    f"{MAX_CATEGORIES:,}; if it is an id, leave it out"
                )
            self.categories_[name] = counts.index.tolist() or [""]
            if self.fill and len(counts):
                self.modes_[name] = counts.idxmax()
        return self

    def transform(self, X: Any) -> Any:
        """Return a DataFrame of shape (n_rows, n_prepared_columns).

        A Dask DataFrame stays one, so that the next step can compute it together with y.
        """
        check_is_fitted(self, "categories_")
        if _is_lazy_frame(X) and (output_setting(self) or get_config()["transform_output"]) == "default":
            from dask.dataframe.utils import make_meta

            return X.map_partitions(self._prepare, meta=self._prepare(make_meta(X)), enforce_metadata=False)
        require_stable_order(X)
        return self._prepare(X)

    def _prepare(self, X: Any) -> pd.DataFrame:
        """Transform rows that are in memory. Columns are matched by position unless both sides have names."""
        X, named = _as_frame(X)
        if self.names_ and not (named and self.named_):
            if X.shape[1] != len(self.names_):
                raise ValueError(f"X has {X.shape[1]} columns, but the fit had {len(self.names_)}.")
            X = X.set_axis(self.names_, axis=1)
        tasks = self._kept_task
        if absent := [name for name in [*self.features, *tasks] if name not in X]:
            raise ValueError(f"X has no column {quote_names(absent)}.")
        blocks = [self._read_numbers(X)]
        if self.means_ is not None:
            blocks[0] = (blocks[0] - self.means_) / self.scales_
        for name, categories in self.categories_.items():
            cells = as_texts(X[name])
            cells[pd.isna(cells)] = self.modes_.get(name, "")
            blocks.append(find_values(categories, cells)[:, None] == np.arange(len(categories)))
        names = self.get_feature_names_out()
        prepared = pd.DataFrame(np.hstack(blocks), X.index, names[: len(names) - len(tasks)], copy=False)
        return prepared.assign(**{name: X[name] for name in tasks})

    @property
    def n_features_in_(self) -> int:
        """The number of columns that X had, with the task column."""
        return len(self.names_ or self.features)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns. As in scikit-learn, the attribute is absent if they had none."""
        if not self.named_:
            raise AttributeError("The columns of X had no names.")
        return np.array(self.names_ or self.features, dtype=object)

    @property
    def features(self) -> list[str]:
        """The names of the input columns that it needs, apart from the task."""
        return [*self.number_columns_, *self.categories_]

    @property
    def source_columns(self) -> list[str]:
        """For each output column but the task, the name of the input column that it comes from."""
        return self.number_columns_ + [name for name, values in self.categories_.items() for _ in values]

    @property
    def _kept_task(self) -> list[str]:
        return [self.task_] if self.task_ and self.keep_task else []

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the output columns. That of a category reads "column=category"."""
        encoded = [f"{name}={value}" for name, values in self.categories_.items() for value in values]
        return np.array(self.number_columns_ + encoded + self._kept_task, dtype=object)

    def to_state(self) -> dict[str, Any]:
        """Return the parameters and the fitted attributes, as plain values that a model file can hold."""
        learned = {name: getattr(self, f"{name}_") for name in _LEARNED + _INPUT}
        return {"parameters": self.get_params(), **learned, "output": output_setting(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ColumnPreparation":
        """Return the fitted step that `to_state` described."""
        preparation = cls(**state["parameters"])
        held = [*_LEARNED, *(name for name in _INPUT if name in state)]
        preparation.__dict__.update({f"{name}_": state[name] for name in held})
        return with_output_setting(preparation, state["output"])

    def _read_numbers(self, X: pd.DataFrame) -> np.ndarray:
        """Return the number columns as float64, with their gaps filled in once the medians are known."""
        columns = X[self.number_columns_]
        for name in (name for name, dtype in columns.dtypes.items() if dtype.kind not in "biuf"):
            values = pd.to_numeric(columns[name].astype(object), errors="coerce")
            if (text := values.isna() & pd.notna(as_texts(columns[name]))).any():
                raise ValueError(f"Column {name!r} holds numbers, but has {columns[name][text].iloc[0]!r}.")
            columns = columns.assign(**{name: values})
        numbers = columns.to_numpy(dtype=np.float64, na_value=np.nan)
        if (infinite := np.isinf(numbers).any(axis=0)).any():
            raise ValueError(f"Column {self.number_columns_[infinite.argmax()]!r} holds infinity.")
        return numbers if self.medians_ is None else np.where(np.isnan(numbers), self.medians_, numbers)


def _is_lazy_frame(X: Any) -> bool:
    return is_lazy_table(X) and hasattr(X, "columns")


def _as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """Return X as a pandas DataFrame whose column names are text, and whether X came with names."""
    X = computed(X)
    if (table := as_table(X)) is None:
        cells = (
            densify(X, "X") if sparse.issparse(X) else np.array(X, None if hasattr(X, "dtype") else object)
        )
        if cells.ndim != 2:
            raise ValueError(f"X must be a table with rows and columns; it has shape {cells.shape}.")
        X = pd.DataFrame(cells)
    elif not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({name: table.column(at) for at, name in enumerate(table.names)})
    if X.columns.has_duplicates:
        raise ValueError(f"X has several columns named {quote_names(X.columns[X.columns.duplicated()])}.")
    named = any(isinstance(name, str) for name in X.columns)
    return X.set_axis([str(name) if named else f"column{at + 1}" for at, name in enumerate(X)], axis=1), named


def _find_column(column: Any, names: list[str], parameter: str) -> str:
    """Return the name of the column that the `parameter` gives by its name or its position."""
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return names[int(column)]
    if column not in names:
        raise ValueError(f"{parameter} names the column {column!r}, but X has {quote_names(names)}.")
    return column


def _holds_categories(column: pd.Series) -> bool:
    """Return whether to encode a column unasked. Times and amounts would lose their meaning, and raise."""
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind not in "biuf"
    if (kind := pd.api.types.infer_dtype(column.dropna().astype(object))) in _TIMES:
        raise ValueError(
            f"Column {column.name!r} holds times. Make numbers of them, or name it in categorical."
        )
    given = [] if kind in _NUMBERS else [text for text in pd.unique(as_texts(column)) if text]
    if 2 * sum(not is_word(text) and not text.isdecimal() for text in given) > len(given) > 10:
        raise ValueError(
            f"Column {column.name!r} is text that mostly holds amounts. "
            "Convert it with pandas.to_numeric, or name it in categorical."
        )
    return bool(given)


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
    def task_position(self) -> int | None:
        """The position of the estimator's `task_column` among the columns that it was fitted on, or None."""
        column = getattr(self.estimator, "task_column", None)
        if isinstance(column, str):
            return list(self.estimator.feature_names_in_).index(column)
        return None if column is None else column % self.estimator.n_features_in_

    def infer_columns(self) -> TableColumns:
        """Return the columns that a model expects if it was fitted in Python, and so has no `columns`."""
        if (preparation := self.preparation) is not None:
            names = preparation.names_ or preparation.features
            features = [name for name in names if name != preparation.task_]
            return TableColumns(names, features, [], preparation.task_, named=preparation.named_)
        named = hasattr(self.estimator, "feature_names_in_")
        made_up = (f"column{at + 1}" for at in range(self.estimator.n_features_in_))
        names = list(self.estimator.feature_names_in_ if named else made_up)
        task = None if self.task_position is None else names[self.task_position]
        return TableColumns(names, [name for name in names if name != task], [], task, named=named)

    def prepare(self, X: pd.DataFrame, task: np.ndarray | None) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Return the X and the keywords with which to call the estimator on some rows.

        `X` has the feature columns, and `task` has shape (n_rows,). The tasks go into the returned X if the
        estimator has a `task_column`, and otherwise into the keywords.
        """
        X, position = X.copy(deep=False), self.task_position
        if (preparation := self.preparation) is not None:
            X = X.assign(**{preparation.task_: task}) if preparation.task_ else X
            X = preparation.transform(X if preparation.named_ else X[preparation.names_])
        elif position is not None:
            X.insert(position, "", task)
        X.columns = getattr(self.estimator, "feature_names_in_", range(X.shape[1]))
        return X, {} if task is None or position is not None else {"task": task}
