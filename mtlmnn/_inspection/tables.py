"""The result of `explain`, as data frames that use the caller's names for tasks, classes and columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._data.values import names_of, objects
from .._utils.arrays import Array
from .explain import Reasons


class Explanation(NamedTuple):
    """What `explain` returns. Each table's index, `query`, is a position among the rows asked about."""

    answers: pd.DataFrame
    neighbors: pd.DataFrame
    columns: pd.DataFrame

    def __repr__(self) -> str:
        texts = (table.to_string(max_rows=60, float_format="{:.3g}".format) for table in self)
        return "\n\n".join(f"{name}:\n{text}" for name, text in zip(self._fields, texts, strict=True))


def or_none(names: Array, places: Array) -> Array:
    """Return an object array of the names at these places, with None for -1."""
    return objects([*names_of(names), None])[places]


def as_tables(reasons: Reasons, tasks: Array, classes: Array, columns: Sequence[Any]) -> Explanation:
    """Return the three tables, given the names that the codes in `reasons` stand for."""
    winners, runners_up = reasons.classes.T
    answers = {
        "prediction": classes[winners],
        "probability": reasons.probabilities[:, 0],
        "runner_up": classes[runners_up] if runners_up.min() >= 0 else or_none(classes, runners_up),
        "runner_up_probability": reasons.probabilities[:, 1],
        "exact": reasons.exact,
    }
    listed = reasons.rows >= 0
    neighbors = {
        "row": reasons.rows[listed],
        "task": tasks[reasons.row_tasks[listed]],
        "label": classes[reasons.row_codes[listed]],
        "share": reasons.shares[listed],
    }
    shown = reasons.columns >= 0
    contrasts = {
        "column": objects(columns)[reasons.columns[shown]],
        "contribution": reasons.contributions[shown],
        **dict(zip(("value", "prediction_value", "runner_up_value"), reasons.values[shown].T, strict=True)),
    }
    return Explanation(
        _table(answers, np.arange(len(winners))),
        _table(neighbors, listed.nonzero()[0]),
        _table(contrasts, shown.nonzero()[0]),
    )


def _table(columns: dict[str, Array], queries: Array) -> pd.DataFrame:
    return pd.DataFrame(columns, pd.Index(queries, name="query"))
