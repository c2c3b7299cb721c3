"""Fit each of the methods for `--target` on one split, and grade its answers for the test rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from .methods import SplitRunner

_RIVALS = {"ridge": RidgeCV(np.logspace(-4, 4)), "boosting": HistGradientBoostingRegressor(random_state=0)}


class AmountRunner(SplitRunner):
    """As its base class, for a regressor. Its one label has a single class."""

    def grade(self, method: str, tuned: Any) -> tuple[np.ndarray, float]:
        """Return the test rows' squared errors as shares of the target's variance, and NaN."""
        (split,), y, train = self.labels, self.table.y, ~self.test
        if method == "regressor":
            model, tasks = self._fit_jointly(clone(self.estimator))
            predicted = model.predict(self.table.X[self.test], task=tasks)
        elif method == "task_mean":
            totals, sums = (np.bincount(split.task, split.weights * train * values) for values in (1, y))
            overall = np.full(len(sums), sums.sum() / totals.sum())
            predicted = np.divide(sums, totals, out=overall, where=totals > 0)[split.task[self.test]]
        else:
            standardised = replace(split, X=StandardScaler().fit(split.X[train]).transform(split.X))
            X, weights = standardised.with_task_columns().X, split.weights[train] / split.weights.mean()
            predicted = clone(_RIVALS[method]).fit(X[train], y[train], weights).predict(X[self.test])
        variance = np.cov(y, aweights=split.weights, ddof=0)
        return np.square(predicted - y[self.test]) / (variance or 1), np.nan
