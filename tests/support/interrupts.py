"""Leaving a checkpoint behind."""

import pytest
from sklearn.base import clone


def interrupt(model, at, *arguments, **keywords):
    def press_ctrl_c(record):
        if record["round"] == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clone(model).set_params(callback=press_ctrl_c).fit(*arguments, **keywords)
