"""Fill, encode and scale columns. Only plain values are kept, so that a model file can hold them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from .._data.containers import as_table, computed, densified
from .._data.lazy_sample import most_rows
from .._data.partitions import is_lazy_table, require_stable_order
from .._estimator.state import output_setting, with_output_setting
from .tables.cells import is_word, places_among, texts
from .tables.table import InputError, listing

MAX_CATEGORIES = 1_000
_LEARNED = ("number_columns", "medians", "means", "scales", "categories", "modes")
_INPUT = ("names", "named", "task")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TIMES = ("datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period")


class ColumnPreparation(TransformerMixin, BaseEstimator):
    """The first step of `make_table_pipeline`, and of the command line's models.

    The output has the number columns first, then one column of 0 and 1 for each category, and last the task
    if `keep_task`. A category that `fit` did not see gives only zeros.
    """

    # For pickles and files from before these existed.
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
        if _is_lazy_frame(X) and (count := most_rows("auto", n := len(X), n * X.shape[1])) < n:
            X = X.sample(frac=count / n, random_state=0)
        X, self.named_ = _as_frame(X)
        self.names_ = names = list(X)
        self.task_ = None if self.task_column is None else _find(self.task_column, names, "task_column")
        listed = [self.categorical] if isinstance(self.categorical, str | int) else self.categorical
        chosen = [_find(name, names, "categorical") for name in listed]
        chosen += [name for name in names if name not in (*chosen, self.task_) and _holds_categories(X[name])]
        self.number_columns_ = [name for name in names if name not in (*chosen, self.task_)]
        self.medians_ = self.means_ = self.scales_ = None
        if self.number_columns_ and self.fill:
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            self.medians_ = imputer.fit(self._numbers(X)).statistics_
        if self.number_columns_ and self.standardize:
            scaler = StandardScaler().fit(self._numbers(X))
            self.means_, self.scales_ = scaler.mean_, scaler.scale_
        self.categories_: dict[str, list[str]] = {}
        self.modes_: dict[str, str] = {}
        for name in (name for name in chosen if name != self.task_):
            counts = pd.Series(texts(X[name]), dtype=object).value_counts().sort_index()
            if len(counts) > MAX_CATEGORIES:
                raise InputError(
                    f"column {name!r} has {len(counts):,} categories, and the limit is "
                    f"{MAX_CATEGORIES:,}; if it is an id, leave it out"
                )
            self.categories_[name] = counts.index.tolist() or [""]
            if self.fill and len(counts):
                self.modes_[name] = counts.idxmax()
        return self

    def transform(self, X: Any) -> Any:
        """A Dask DataFrame stays one, so that the next step can compute it together with y."""
        check_is_fitted(self, "categories_")
        if _is_lazy_frame(X) and (output_setting(self) or get_config()["transform_output"]) == "default":
            from dask.dataframe.utils import make_meta

            return X.map_partitions(self._prepared, meta=self._prepared(make_meta(X)), enforce_metadata=False)
        require_stable_order(X)
        return self._prepared(X)

    def _prepared(self, X: Any) -> pd.DataFrame:
        X, named = _as_frame(X)
        if self.names_ and not (named and self.named_):
            if X.shape[1] != len(self.names_):
                raise ValueError(f"X has {X.shape[1]} columns, but the fit had {len(self.names_)}.")
            X = X.set_axis(self.names_, axis=1)
        tasks = self._kept_task
        if absent := [name for name in [*self.features, *tasks] if name not in X]:
            raise ValueError(f"X has no column {listing(absent)}.")
        blocks = [self._numbers(X)]
        if self.means_ is not None:
            blocks[0] = (blocks[0] - self.means_) / self.scales_
        for name, categories in self.categories_.items():
            cells = texts(X[name])
            cells[pd.isna(cells)] = self.modes_.get(name, "")
            blocks.append(places_among(categories, cells)[:, None] == np.arange(len(categories)))
        names = self.get_feature_names_out()
        prepared = pd.DataFrame(np.hstack(blocks), X.index, names[: len(names) - len(tasks)], copy=False)
        return prepared.assign(**{name: X[name] for name in tasks})

    @property
    def n_features_in_(self) -> int:
        return len(self.names_ or self.features)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.named_:
            raise AttributeError("The columns of X had no names.")
        return np.array(self.names_ or self.features, dtype=object)

    @property
    def features(self) -> list[str]:
        """The columns that it needs, apart from the task."""
        return [*self.number_columns_, *self.categories_]

    @property
    def _kept_task(self) -> list[str]:
        return [self.task_] if self.task_ and self.keep_task else []

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        encoded = [f"{name}={value}" for name, values in self.categories_.items() for value in values]
        return np.array(self.number_columns_ + encoded + self._kept_task, dtype=object)

    def to_state(self) -> dict[str, Any]:
        learned = {name: getattr(self, f"{name}_") for name in _LEARNED + _INPUT}
        return {"parameters": self.get_params(), **learned, "output": output_setting(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ColumnPreparation":
        preparation = cls(**state["parameters"])
        held = [*_LEARNED, *(name for name in _INPUT if name in state)]
        preparation.__dict__.update({f"{name}_": state[name] for name in held})
        return with_output_setting(preparation, state["output"])

    def _numbers(self, X: pd.DataFrame) -> np.ndarray:
        columns = X[self.number_columns_]
        for name in (name for name, dtype in columns.dtypes.items() if dtype.kind not in "biuf"):
            values = pd.to_numeric(columns[name].astype(object), errors="coerce")
            if (text := values.isna() & pd.notna(texts(columns[name]))).any():
                raise ValueError(f"Column {name!r} holds numbers, but has {columns[name][text].iloc[0]!r}.")
            columns = columns.assign(**{name: values})
        numbers = columns.to_numpy(dtype=np.float64, na_value=np.nan)
        if (infinite := np.isinf(numbers).any(axis=0)).any():
            raise ValueError(f"Column {self.number_columns_[infinite.argmax()]!r} holds infinity.")
        return numbers if self.medians_ is None else np.where(np.isnan(numbers), self.medians_, numbers)


def _is_lazy_frame(X: Any) -> bool:
    return is_lazy_table(X) and hasattr(X, "columns")


def _as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """Return X with text for names, and whether they are its own."""
    X = computed(X)
    if (table := as_table(X)) is None:
        cells = (
            densified(X, "X") if sparse.issparse(X) else np.array(X, None if hasattr(X, "dtype") else object)
        )
        if cells.ndim != 2:
            raise ValueError(f"X must be a table with rows and columns; it has shape {cells.shape}.")
        X = pd.DataFrame(cells)
    elif not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({name: table.column(at) for at, name in enumerate(table.names)})
    if X.columns.has_duplicates:
        raise ValueError(f"X has several columns named {listing(X.columns[X.columns.duplicated()])}.")
    named = any(isinstance(name, str) for name in X.columns)
    return X.set_axis([str(name) if named else f"column{at + 1}" for at, name in enumerate(X)], axis=1), named


def _find(column: Any, names: list[str], parameter: str) -> str:
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return names[int(column)]
    if column not in names:
        raise ValueError(f"{parameter} names the column {column!r}, but X has {listing(names)}.")
    return column


def _holds_categories(column: pd.Series) -> bool:
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind not in "biuf"
    if (kind := pd.api.types.infer_dtype(column.dropna().astype(object))) in _TIMES:
        raise ValueError(
            f"Column {column.name!r} holds times. Make numbers of them, or name it in categorical."
        )
    given = [] if kind in _NUMBERS else [text for text in pd.unique(texts(column)) if text]
    if 2 * sum(not is_word(text) and not text.isdecimal() for text in given) > len(given) > 10:
        raise ValueError(
            f"Column {column.name!r} is text that mostly holds amounts. "
            "Convert it with pandas.to_numeric, or name it in categorical."
        )
    return bool(given)
