"""Fill, encode and scale columns. scikit-learn does the learning; only plain values are kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .._estimator.state import output_setting, with_output_setting
from .tables.cells import as_text
from .tables.table import InputError

MAX_CATEGORIES = 1_000
_LEARNED = ("number_columns", "medians", "means", "scales", "categories", "modes")


class ColumnPreparation(TransformerMixin, BaseEstimator):
    """What `--missing median`, `--categorical` and `--standardize` do to a DataFrame.

    The output has the number columns first, then one column of 0 and 1 for each category.
    A category that `fit` did not see gives only zeros.
    """

    def __init__(
        self, categorical: Sequence[str] = (), fill: bool = False, standardize: bool = False
    ) -> None:
        self.categorical = categorical
        self.fill = fill
        self.standardize = standardize

    def fit(self, X: pd.DataFrame, y: Any = None) -> "ColumnPreparation":
        self.number_columns_ = [name for name in X if name not in self.categorical]
        self.medians_ = self.means_ = self.scales_ = None
        if self.number_columns_ and self.fill:
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            self.medians_ = imputer.fit(self._numbers(X)).statistics_
        if self.number_columns_ and self.standardize:
            scaler = StandardScaler().fit(self._numbers(X))
            self.means_, self.scales_ = scaler.mean_, scaler.scale_
        self.categories_: dict[str, list[str]] = {}
        self.modes_: dict[str, str] = {}
        for name in self.categorical:
            values = X[name].dropna().map(as_text).to_numpy(dtype=object)[:, None]
            self.categories_[name] = (
                OneHotEncoder().fit(values).categories_[0].tolist() if len(values) else [""]
            )
            if len(self.categories_[name]) > MAX_CATEGORIES:
                raise InputError(
                    f"column {name!r} has {len(self.categories_[name]):,} categories, and the limit is "
                    f"{MAX_CATEGORIES:,}; if it is an id, use --ignore"
                )
            if self.fill and len(values):
                self.modes_[name] = SimpleImputer(strategy="most_frequent").fit(values).statistics_[0]
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        blocks = [self._numbers(X)]
        if self.means_ is not None:
            blocks[0] = (blocks[0] - self.means_) / self.scales_
        for name, categories in self.categories_.items():
            values = [as_text(cell) or self.modes_.get(name, "") for cell in X[name].tolist()]
            encoder = OneHotEncoder(categories=[categories], handle_unknown="ignore", sparse_output=False)
            blocks.append(encoder.fit_transform(np.array(values, dtype=object)[:, None]))
        return pd.DataFrame(
            np.hstack(blocks), index=X.index, columns=self.get_feature_names_out(), copy=False
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        encoded = [f"{name}={value}" for name, values in self.categories_.items() for value in values]
        return np.array(self.number_columns_ + encoded, dtype=object)

    def to_state(self) -> dict[str, Any]:
        learned = {name: getattr(self, f"{name}_") for name in _LEARNED}
        return {"parameters": self.get_params(), **learned, "output": output_setting(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ColumnPreparation":
        preparation = cls(**state["parameters"])
        preparation.__dict__.update({f"{name}_": state[name] for name in _LEARNED})
        return with_output_setting(preparation, state["output"])

    def _numbers(self, X: pd.DataFrame) -> np.ndarray:
        numbers = X[self.number_columns_].to_numpy(dtype=np.float64)
        return numbers if self.medians_ is None else np.where(np.isnan(numbers), self.medians_, numbers)
