"""Pictures of a model and its answers. They need matplotlib: `pip install 'mtlmnn[plot]'`.

Each function draws into the `figure` that it is given, or else into a new one that needs no display. A
`model` may also be a pipeline that ends in one.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from ._base.base import fitted_model
from ._base.docstrings import documented
from ._classifier import MultiTaskLMNNClassifier, task_importances
from ._dask.collections import compute_together, computed
from ._data.columns import encoder_of, feature_columns
from ._data.dataset import Dataset
from ._data.reading import read_dataset, read_rows, read_tasks
from ._data.sparse_rows import as_dense
from ._data.values import names_of
from ._utils.text import as_text

__all__ = ["column_weights", "convergence", "embedding", "errors", "explanation", "task_similarity"]

# The most names along an axis or in a legend. Chosen by judgement, as the most that stay legible.
_MAX_NAMES = 30
# The baselines are grey. mt-LMNN, which is not listed, gets matplotlib's first colour.
_METHOD_COLOURS = {"euclidean": "0.7", "per_task": "C1", "union": "C2", "tuned": "C3"}
_METHOD_COLOURS |= {"majority": "0.9", "logistic": "0.45", "forest": "0.15"}
_METHOD_COLOURS |= {"task_mean": "0.9", "ridge": "0.45", "boosting": "0.15"}


@documented
def convergence(model: Any, *, figure: Any = None) -> Any:
    """Draw the objective and its lower bound by round, and the gap between them.

    Parameters
    ----------
    model : estimator
        A fitted `LMNN`, `MultiTaskLMNN`, or either classifier.

    Returns
    -------
    matplotlib.figure.Figure
        The picture.
    """
    check_is_fitted(model := _unpack(model)[0])
    figure = _get_figure(figure, 8, 3)
    left, right = figure.subplots(1, 2, sharex=True)
    # A round that did not see every impostor proves nothing.
    proven = [record for record in model.history_ if np.isfinite(record["objective"])]
    rounds, objective, bound, gap = (
        np.array([record[key] for record in proven]) for key in ("round", "objective", "lower_bound", "gap")
    )
    left.plot(rounds, objective, "o-", markersize=4, label="objective")
    left.plot(rounds, np.maximum(bound, 0), "s-", markersize=4, label="lower bound")
    left.fill_between(rounds, np.maximum(bound, 0), objective, color="0.92")
    left.set(title="Bounds on the optimum", xlabel="round")
    if len(proven) and objective.max() > 3 * objective.min() > 0:  # the first round can dwarf the rest
        left.set_ylim(-0.1 * objective.min(), 3 * objective.min())
    left.legend(frameon=False)
    right.semilogy(rounds, np.maximum(gap, 1e-16), "o-", markersize=4, color="C2")
    if model.tol > 0 and proven:
        right.axhline(model.tol, color="0.5", linestyle="--", label="tol")
        right.legend(frameon=False)
    right.set(title="Proven relative gap", xlabel="round", xlim=(0.5, max(len(model.history_), 1) + 0.5))
    right.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return figure


@documented
def embedding(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    task: Any = None,
    tasks: Sequence[Any] | None = None,
    figure: Any = None,
) -> Any:
    """Draw each task's rows on their two principal axes, before and after the learned map.

    Parameters
    ----------
    model : estimator
        A fitted `LMNN`, `MultiTaskLMNN`, or either classifier.
    X : array, sparse matrix, table or None
        The rows. None is the fitted ones, which `LMNN` does not keep.
    tasks : sequence or None
        The tasks to draw. None is the first six.

    Returns
    -------
    matplotlib.figure.Figure
        The picture.
    """
    model, X = _unpack(model, X)
    fitted = fitted_model(model)
    known = fitted.labels
    if X is None:
        data = _get_training_rows(model)
    else:
        data = read_dataset(
            model, **compute_together({"X": X, "y": y, "task": task}), reset=False, known_tasks=known.tasks
        )
    labels, names = data.labels, names_of(data.labels.tasks)
    shown = names[:6] if tasks is None else list(tasks)
    numbers = list(map(labels.place_of, shown))
    if not shown or None in numbers:
        raise ValueError(f"tasks must be among {names[:20]}, got {shown}.")
    figure = _get_figure(figure, max(2.2 * len(shown), 3.2) + 1, 4.8)
    panels = figure.subplots(2, len(shown), squeeze=False)
    legend = {}
    for name, number, (before, after) in zip(shown, numbers, panels.T, strict=True):
        # More than 1,500 points would hide each other.
        drawn = np.random.default_rng(0).permutation(labels.sizes[number])[:1_500]
        rows, codes = labels.rows_of(number)[drawn], labels.codes_of(number)[drawn]
        groups = known.groups(read_tasks(name, len(rows)), len(rows), getattr(model, "unseen_task", "shared"))
        mapped = fitted.index.transform(data.X[rows], groups, 1)
        classes = labels.classes[labels.column(number)]
        for axes, points in ((before, as_dense(data.X[rows])), (after, mapped)):
            plane = _project_to_plane(points)
            for code in np.unique(codes):
                # Ten colours with five markers tell 50 classes apart.
                style = {"color": f"C{code % 10}", "marker": "o^sDv"[code // 10 % 5], "linewidths": 0}
                size = 14 if len(rows) < 300 else 5
                legend[code] = axes.scatter(*plane[codes == code].T, s=size, alpha=0.8, **style)
            axes.set(xticks=[], yticks=[])
            axes.set_aspect("equal", adjustable="datalim")
        before.set_title(f"task {_plain(name)}" if len(names) > 1 else "")
    panels[0, 0].set_ylabel("before")
    panels[1, 0].set_ylabel("after")
    if len(shown) < len(names):
        figure.suptitle(f"{len(shown)} of {len(names)} tasks")
    if not labels.multi_label and len(legend) <= _MAX_NAMES:
        handles, texts = zip(*((legend[code], _plain(classes[code])) for code in sorted(legend)), strict=True)
        ncols = 1 + len(legend) // 16
        figure.legend(handles, texts, loc="outside right center", ncols=ncols, frameon=False, markerscale=1.6)
    return figure


@documented
def column_weights(model: Any, X: Any = None, *, figure: Any = None) -> Any:
    """Draw how much each of your columns counts, in percent, and how that varies with the task.

    For a classifier these are its `feature_importances_`. For a metric learner they are the metric's diagonal
    entries times the columns' variances, which do not depend on the columns' units.

    Parameters
    ----------
    model : estimator
        A fitted `LMNN`, `MultiTaskLMNN`, or either classifier.
    X : array, sparse matrix, table or None
        The rows that give a metric learner's variances. None is the fitted ones, which `LMNN` does not keep.

    Returns
    -------
    matplotlib.figure.Figure
        The picture.
    """
    model, X = _unpack(model, X)
    tasks = names_of(fitted_model(model).labels.tasks)
    if isinstance(model, MultiTaskLMNNClassifier):
        parts, sizes = 100 * task_importances(model), fitted_model(model).labels.sizes
        bars, by_task = {"": parts.sum(axis=0)}, parts * (sizes.sum() / sizes.clip(1))[:, None]
        quantity, within = "importance", "within the task"
    else:
        shared, by_task = _metric_weights(model, X)
        bars = {"shared": shared, "added by the mean task": by_task.mean(axis=0)}
        quantity, within = "weight", "added by the task"
    totals = np.sum(list(bars.values()), axis=0)
    columns = np.sort(np.argsort(-totals, kind="stable")[:_MAX_NAMES])
    shown = tasks[:_MAX_NAMES] if len(tasks) > 1 and by_task.any() else []
    bars = bars if shown else {"": totals}
    figure = _get_figure(figure, max(6, 2 + 0.25 * len(columns)), 3 + (0.8 + 0.17 * len(shown)) * bool(shown))
    panels = figure.subplots(1 + bool(shown), sharex=True, squeeze=False)[:, 0]
    bottom = np.zeros(len(columns))
    for (label, heights), colour in zip(bars.items(), ("C1", "C0"), strict=False):
        panels[0].bar(range(len(columns)), heights[columns], bottom=bottom, color=colour, label=label)
        bottom = bottom + heights[columns]
    extent = f": the top {len(columns)} of {len(totals)}" if len(columns) < len(totals) else ""
    panels[0].set(title=f"{quantity.title()} of each column{extent}", ylabel=f"{quantity}, %")
    if len(bars) > 1:
        panels[0].set_ylim(0, 1.3 * totals.max())
        panels[0].legend(frameon=False, ncols=2)
    if shown:
        image = panels[1].imshow(by_task[: len(shown), columns], aspect="auto", cmap="Blues", vmin=0)
        panels[1].set_yticks(range(len(shown)), map(_plain, shown), fontsize="small")
        panels[1].set_ylabel("task" if len(shown) == len(tasks) else f"task ({len(shown)} of {len(tasks)})")
        figure.colorbar(image, ax=panels[1], label=f"{within}, %")
    names = feature_columns(model)
    _label_columns(panels[-1], [names[column] for column in columns])
    return figure


def _metric_weights(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns' weights in the shared metric, and what each task adds. The mean task has 100."""
    fitted = fitted_model(model)
    rows = _get_training_rows(model).X if X is None else read_rows(model, computed(X), None, reset=False)[0]
    metric = fitted.metric
    variance = metric.space.transform.apply(as_dense(rows)).var(axis=0, dtype=np.float64)
    diagonals = [metric.column_weights([task]) for task in (None, *fitted.labels.task_keys)]
    shared, *whole = encoder_of(model).sum_by_column(variance * diagonals)
    percent = 100 / (np.mean(whole, axis=0).sum() or 1)
    return percent * shared, percent * (whole - shared).clip(0)


@documented
def task_similarity(model: Any, *, figure: Any = None) -> Any:
    """Draw `model.task_similarity()` as a heat map.

    Parameters
    ----------
    model : estimator
        A fitted `MultiTaskLMNN`, either classifier, or the regressor.

    Returns
    -------
    matplotlib.figure.Figure
        The picture.
    """
    model = model[-1] if isinstance(model, Pipeline) else model
    similarity, answers = model.task_similarity(), hasattr(model, "predict")
    figure = _get_figure(figure, 5, 4.2)
    axes = figure.subplots()
    image = axes.imshow(similarity, vmin=-1 if answers else 0, vmax=1, cmap="RdBu" if answers else "viridis")
    figure.colorbar(image, ax=axes, label="correlation" if answers else "cosine", shrink=0.8)
    step = 1 + (len(similarity) - 1) // _MAX_NAMES
    names = names_of(model.tasks_[::step])
    _label_columns(axes, names, step, room=32)
    axes.set_yticks(range(0, len(similarity), step), map(_plain, names), fontsize="small")
    axes.set_title(f"Similarity of the tasks' {'answers' if answers else 'own metrics'}")
    return figure


@documented
def errors(report: Mapping[str, Any], *, figure: Any = None) -> Any:
    """Draw test errors with their standard errors.

    Parameters
    ----------
    report : mapping
        The JSON that `mtlmnn evaluate --json` prints, parsed.

    Returns
    -------
    matplotlib.figure.Figure
        The picture.
    """
    tasks = list(report["tasks"].items())
    groups = [*(tasks[:_MAX_NAMES] if len(tasks) > 1 else []), ("mean", report["mean"])]
    methods, title = dict(report["methods"]), None
    means = {method: summary["error"] or 0 for method, summary in report["mean"].items()}
    # Among many classes, the majority's bars would dwarf the others.
    if (majority := means.pop("majority", 0)) > 3 * max(means.values(), default=np.inf):
        title = f"{methods.pop('majority')}, not drawn: {majority:.1f}%"
    figure = _get_figure(figure, max(5.5, 1.5 + 0.11 * len(methods) * len(groups)), 3.6)
    axes = figure.subplots()
    width = 0.8 / len(methods)
    for at, (method, name) in enumerate(methods.items()):
        heights = np.array([summaries[method]["error"] for _, summaries in groups], float)
        spreads = [summaries[method]["standard_error"] or 0 for _, summaries in groups]
        places = np.arange(len(groups)) + (at + 0.5) * width - 0.4
        colour = _METHOD_COLOURS.get(method, "C0")
        axes.bar(places, heights, width, yerr=spreads, color=colour, label=name, error_kw={"elinewidth": 0.8})
    _label_columns(axes, [name for name, _ in groups])
    subset = f" (the first {_MAX_NAMES} of {len(tasks)})" if len(tasks) > _MAX_NAMES else ""
    axes.set(ylabel="test error, %", xlabel=f"task{subset}" if len(tasks) > 1 else "", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=min(len(methods), 4), frameon=False, title=title)
    return figure


@documented
def explanation(explained: Any, query: int = 0, *, figure: Any = None) -> Any:
    """Draw the training rows and the columns behind one answer.

    Parameters
    ----------
    explained : named tuple of three tables
        What a classifier's `explain` returned.
    query : int
        The position, among the rows that it was asked about, of the one to draw.

    Returns
    -------
    matplotlib.figure.Figure
        The picture.
    """
    if "runner_up" not in explained.answers:
        raise TypeError("This picture takes a classifier's explanation. Print a regressor's.")
    if query not in explained.answers.index:
        raise ValueError(f"query must be from 0 to {len(explained.answers) - 1}, got {query!r}.")
    [answer], rows, columns = (t[t.index == query][:_MAX_NAMES].to_dict("records") for t in explained)
    winner, runner_up = answer["prediction"], answer["runner_up"]
    figure = _get_figure(figure, 10, 1.6 + 0.42 * max(len(rows), len(columns)))
    left, right = figure.subplots(1, 2)

    names = [f"row {row['row']}, task {_plain(row['task'])}: {_plain(row['label'])}" for row in rows]
    colours = [{winner: "C0", runner_up: "C1"}.get(row["label"], "0.6") for row in rows]
    _draw_bars(left, names, [row["share"] for row in rows], colours)
    left.set(title="Training rows", xlabel="share of the answer" + ("" if answer["exact"] else ", estimated"))

    contributions = [column["contribution"] for column in columns]
    names = [
        f"{_plain(column['column'])} = {_format_cell(column['value'])}\n"
        f"({_format_cell(column['prediction_value'])} against {_format_cell(column['runner_up_value'])})"
        for column in columns
    ]
    _draw_bars(right, names, contributions, ["C0" if amount >= 0 else "C1" for amount in contributions])
    right.set(title="Columns (and each class's values)", xlabel=f"contribution to {_plain(winner)}")
    title = f"{_plain(winner)} ({answer['probability']:.0%})"
    if columns:
        title += f", and not {_plain(runner_up)} ({answer['runner_up_probability']:.0%})"
    figure.suptitle(title)
    return figure


def _format_cell(value: Any) -> str:
    """Return a cell as a label. A number gets about three digits, and no exponent where people write none."""
    if pd.isna(value) or not isinstance(value, float):
        return _plain(as_text(value)) or "none"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _draw_bars(axes: Any, names: list[str], lengths: list[float], colours: list[str]) -> None:
    """Draw a horizontal bar for each name, with the first at the top."""
    axes.barh(range(len(names)), lengths, color=colours or None)
    axes.set_yticks(range(len(names)), names, fontsize="small")
    axes.invert_yaxis()


def _get_figure(figure: Any, width: float, height: float) -> Any:
    """Return the user's figure if there is one, or else a new one of this size in inches."""
    if figure is not None:
        return figure
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("Pictures need matplotlib: pip install 'mtlmnn[plot]'") from error
    return Figure(figsize=(width, height), layout="constrained")


def _unpack(model: Any, X: Any = None) -> tuple[Any, Any]:
    """Return an estimator and its input, which for a pipeline are the last step and what reaches it."""
    if is_regressor(model):
        raise TypeError("Of these pictures, only task_similarity takes a regressor.")
    if not isinstance(model, Pipeline):
        return model, X
    return model[-1], X if X is None or len(model) == 1 else model[:-1].transform(X)


def _get_training_rows(model: Any) -> Dataset:
    """Return the training rows and labels that the model keeps."""
    fitted = fitted_model(model)
    if fitted.rows is None:
        raise ValueError(f"This {type(model).__name__} does not keep its rows, so pass them.")
    return Dataset(fitted.rows.whole(), fitted.labels)


def _project_to_plane(points: np.ndarray) -> np.ndarray:
    """Return the points on their first two principal axes, with shape (n_points, 2)."""
    if len(points) < 2:
        return np.zeros((len(points), 2))
    left, lengths, _ = randomized_svd(points - points.mean(axis=0), 2, random_state=0)
    return np.pad(left * lengths, ((0, 0), (0, 2 - len(lengths))))


def _plain(name: Any) -> str:
    """Return a name cut to fit a label, and escaped so that matplotlib does not take it for a formula."""
    text = str(name)
    return (text if len(text) <= 20 else text[:19] + "…").replace("$", r"\$")


def _label_columns(axes: Any, names: Sequence[Any], step: int = 1, room: int = 64) -> None:
    """Name every `step`-th tick of the x axis, at a slant if that takes more than `room` characters."""
    labels = list(map(_plain, names))
    slant = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(labels) * max(map(len, labels)) > room
    axes.set_xticks(range(0, len(names) * step, step), labels, fontsize="small", **slant if crowded else {})
