"""Leaving a checkpoint behind."""

import pytest
from sklearn.base import clone


def fit_one_round(model, X, y):
    def stop(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clone(model).set_params(callback=stop).fit(X, y)
