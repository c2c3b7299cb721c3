"""Fit each of the methods for `--target` on one split, and grade its answers for the test rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from .methods import SplitRunner


class AmountRunner(SplitRunner):
    """As its base class, for a regressor. Its one label has a single class."""

    def grade(self, method: str, tuned: Any) -> tuple[np.ndarray, float]:
        """Return the test rows' squared errors as shares of the target's variance, and NaN."""
        (split,), y, train = self.labels, self.table.y, ~self.test
        weights, mean = split.weights[train], np.average(y[train], weights=split.weights[train])
        if method == "regressor":
            model, tasks = self._fit_jointly(clone(self.estimator))
            predicted = model.predict(self.table.X[self.test], task=tasks)
        elif method == "task_mean":
            totals, sums = (np.bincount(split.task, split.weights * train * values) for values in (1, y))
            predicted = np.divide(sums, totals, out=np.full(len(sums), mean), where=totals > 0)[
                split.task[self.test]
            ]
        else:
            X = (
                replace(split, X=StandardScaler().fit(split.X[train]).transform(split.X))
                .with_task_columns()
                .X
            )
            model = (
                RidgeCV(np.logspace(-4, 4, 17))
                if method == "ridge"
                else HistGradientBoostingRegressor(random_state=0)
            )
            predicted = model.fit(X[train], y[train], weights / weights.mean()).predict(X[self.test])
        variance = np.cov(y, aweights=split.weights, ddof=0)
        return np.square(predicted - y[self.test]) / (variance or 1), np.nan
