"""`explain`: the training rows and the columns behind a blend's answers. See docs/methods.md."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.encoder import Encoder
from .._data.labels import RowsByTask, group_rows
from .._data.sparse_rows import as_dense
from .._data.values import names_of, object_array
from .._metric.index import Queries
from .._model.fitted import FittedModel
from .._rules.base import Rule, sum_by_class
from .._rules.blend import Blend
from .._utils.arrays import Array, batches, fill_rows
from .._utils.runtime import serial_blas
from .contributions import Paths
from .importances import metric_weights

# The values that are typical of a class come from so many of its rows, the nearest to the query.
_N_NEAREST = 3


class Reasons(NamedTuple):
    """Arrays with a row for each query. Classes are codes, and -1 stands for no class, row or column."""

    classes: Array  # of shape (n_queries, 2): the prediction and the runner-up
    probabilities: Array  # theirs
    exact: Array  # of shape (n_queries,): whether the shares of all rows add up to each rule's scores
    rows: Array  # of shape (n_queries, n_rows), as the user numbers them, the largest share first
    row_tasks: Array
    row_codes: Array
    shares: Array
    columns: Array  # of shape (n_queries, n_columns), the largest contribution first
    contributions: Array
    values: Array  # of shape (n_queries, n_columns, 3): the query's, and typical ones of the two classes


def explain(
    model: FittedModel,
    blend: Blend,
    encoder: Encoder,
    X: Array,
    groups: RowsByTask,
    n_rows: int,
    n_columns: int,
    threads: int,
) -> Reasons:
    """Return at most so many rows and columns for each query. All the tasks belong to one column of y.

    X holds encoded rows, while the columns of the result are the user's.
    """
    proba, parts = blend.predict_proba(model.rules, X, groups, threads), []
    column, (table, tasks) = model.labels.column(groups[0][0]), model.labels.as_table()
    row_codes, row_tasks = table[:, column], np.full(len(table), column) if tasks is None else tasks
    weights = np.array([rule.weight for rule in blend.rules]) / sum(rule.weight for rule in blend.rules)
    column_weights = metric_weights(model, blend, encoder, threads)
    paths = Paths(model.index.reference.rows, model.index.labels, encoder, column_weights)

    def predict_proba(X: Array, task: int | None) -> Array:
        return blend.predict_proba(model.rules, X, [(task, np.arange(len(X)))], threads)

    def explain_batch(X: Array, task: int | None, proba: Array) -> Reasons:
        clipped = model.index.reference.clipped(X, groups := [(task, np.arange(len(X)))])
        explainers = [
            _RuleExplainer(
                model, rule, model.rules.index(rule.scaling, threads).queries(clipped, groups, threads)
            )
            for rule in blend.rules
        ]
        heaviest = explainers[weights.argmax()]
        classes = heaviest.two_classes(proba)
        probabilities = np.where(classes < 0, np.nan, np.take_along_axis(proba, classes, axis=1))
        shares, exact = sparse.csr_array((len(X), len(row_codes))), np.ones(len(X), bool)
        for weight, explainer in zip(weights, explainers, strict=True):
            rule_shares, is_exact = explainer.row_shares(row_codes)
            shares, exact = shares + weight * rule_shares, exact & is_exact
        rows, row_shares = _largest(shares, n_rows)
        # A query without a runner-up is set against its own class, and its columns are not listed.
        compared = np.where(classes < 0, classes[:, :1], classes)
        by_column = paths.contributions(X, partial(predict_proba, task=task), compared)
        columns = np.argsort(-by_column, axis=1, kind="stable")[:, :n_columns]
        cells = map(encoder.decode, (as_dense(X), *map(heaviest.nearest_means, compared.T)))
        contributions, *values = (np.take_along_axis(table, columns, axis=1) for table in (by_column, *cells))
        listed_rows = model.labels.original_rows(rows), row_tasks[rows], row_codes[rows], row_shares
        listed_columns = np.where(classes[:, 1:] < 0, -1, columns), contributions, np.stack(values, axis=2)
        return Reasons(classes, probabilities, exact, *listed_rows, *listed_columns)

    with serial_blas():
        for task, rows in groups:
            task = task if model.index.reference.has_rows(task) else None
            # A kernel machine gives thousands of shares for a query, and several copies are made of them.
            for batch in batches(len(rows), 4 * max(X.shape[1], 2048)):
                parts.append((rows[batch], explain_batch(X[rows[batch]], task, proba[rows[batch]])))
    fields = range(len(Reasons._fields))
    return Reasons(*(fill_rows(len(X), [(rows, reasons[i]) for rows, reasons in parts]) for i in fields))


class _RuleExplainer:
    """For one rule, and queries that are all of one task."""

    def __init__(self, model: FittedModel, rule: Rule, queries: Queries) -> None:
        self._task = task = queries.groups[0][0]
        self._rule, self._queries, self._index = rule, queries, rule.searching(queries, task)[0].index
        self._state_of = partial(model.rules.state, threads=queries.threads)
        self._labels = queries.index.reference.distinct
        # From half on, other tasks' rows are likely to be those that a query is nearest to.
        self._pooled = rule.borrowing >= 0.5 or rule.is_answered_as_new(queries, task)

    def row_shares(self, row_codes: Array) -> tuple[sparse.csr_array, Array]:
        """Return the shares, of shape (n_queries, n_stored), and whether they give each query's scores."""
        rows, shares = self._rule.row_shares(self._queries, self._state_of)
        scores = self._rule.scores(self._queries, self._state_of)
        rebuilt = sum_by_class(row_codes[rows].clip(0), shares, scores.shape[1])
        cells = np.repeat(np.arange(len(rows)), rows.shape[1]), rows.ravel()
        matrix = sparse.csr_array((shares.ravel(), cells), (len(rows), len(row_codes)))
        # The tolerance allows for a machine that works in float32.
        return matrix, np.abs(rebuilt - scores).max(axis=1) <= 1e-4

    def two_classes(self, proba: Array) -> Array:
        """Return each query's likeliest class and its runner-up, or -1 for none, of shape (n_queries, 2).

        If no second class has any probability, as after a unanimous vote, the nearest one is the runner-up.
        """
        winners, others = proba.argmax(axis=1), proba.copy()
        others[np.arange(len(proba)), winners] = 0
        runners_up, unanimous = others.argmax(axis=1), np.flatnonzero(~others.any(axis=1))
        if len(unanimous):
            codes = np.unique(self._searched(self._pooled)[1])
            distances = np.hstack([self._nearest(unanimous, code, 1)[0] for code in codes.tolist()])
            distances[winners[unanimous, None] == codes] = np.inf
            runners_up[unanimous] = np.where(
                distances.min(axis=1) < np.inf, codes[distances.argmin(axis=1)], -1
            )
        return np.column_stack([winners, runners_up])

    def nearest_means(self, codes: Array) -> Array:
        """Return the mean of each query's nearest rows of the class with its code, as (n_queries, width)."""
        parts = []
        for code, asking in group_rows(codes):
            _, rows = self._nearest(asking, code, _N_NEAREST)
            neighbors = as_dense(self._index.reference.rows.take(rows.ravel()))
            parts.append((asking, neighbors.reshape(*rows.shape, -1).mean(axis=1)))
        return fill_rows(len(codes), parts)

    def _searched(self, pooled: bool) -> Array:
        """Return the numbers and the codes of the distinct rows that the task searches, as (2, n_rows)."""
        labels, owners = self._labels, self._index.reference.owners(self._task, pooled)
        return np.hstack([(labels.rows_of(owner), labels.codes_of(owner)) for owner in owners])

    def _nearest(self, asking: Array, code: int | None, k: int) -> tuple[Array, Array]:
        """Return the distances and numbers of a class's nearest rows. If the task has none, any task's."""
        queries, owners = self._queries, self._index.reference.owners(self._task, self._pooled)

        def build() -> object:
            rows, codes = self._searched(self._pooled or code not in self._labels.codes_of(self._task))
            return self._index.build(self._task, rows[codes == code], queries.threads)

        searched = self._index.cached(("class", *owners, code), self._task, build, queries.call, True)
        distances, positions = searched.kneighbors(queries.X, asking, k, queries.threads)
        return distances, searched.rows[positions]


def _largest(shares: sparse.csr_array, count: int) -> tuple[Array, Array]:
    """Return the rows and the values of each query's largest shares. The lower row wins a tie."""
    shares.sort_indices()
    rows, values = np.full((shares.shape[0], count), -1), np.zeros((shares.shape[0], count))
    for query, cells in enumerate(map(slice, shares.indptr, shares.indptr[1:])):
        order = np.argsort(-shares.data[cells], kind="stable")[:count]
        rows[query, : len(order)] = shares.indices[cells][order]
        values[query, : len(order)] = shares.data[cells][order]
    return rows, values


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
    return object_array([*names_of(names), None])[places]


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
        "column": object_array(columns)[reasons.columns[shown]],
        "contribution": reasons.contributions[shown],
        **dict(zip(("value", "prediction_value", "runner_up_value"), reasons.values[shown].T, strict=True)),
    }
    return Explanation(
        as_table(answers, np.arange(len(winners))),
        as_table(neighbors, listed.nonzero()[0]),
        as_table(contrasts, shown.nonzero()[0]),
    )


def as_table(columns: dict[str, Any], queries: Array) -> pd.DataFrame:
    """Return one of an explanation's tables, given the query that each of its lines belongs to."""
    return pd.DataFrame(columns, pd.Index(queries, name="query"))
