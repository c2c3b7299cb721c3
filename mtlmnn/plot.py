"""Pictures of a model and its answers. They need matplotlib: `pip install 'mtlmnn[plot]'`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from ._base.base import fitted_model
from ._base.docstrings import documented
from ._data.dataset import Dataset
from ._data.reading import feature_columns, read_dataset, read_rows, read_tasks
from ._data.sparse_rows import as_dense
from ._data.values import names_of

__all__ = ["column_weights", "convergence", "embedding", "errors", "explanation", "task_similarity"]

_MOST_PANELS = 6
_MOST_POINTS = 1500
_MOST_TICKS = 30
_MOST_IN_LEGEND = 30
_METHOD_COLOURS = {"euclidean": "0.7", "per_task": "C1", "union": "C2", "tuned": "C3"}
_METHOD_COLOURS |= {"majority": "0.9", "logistic": "0.45", "forest": "0.15"}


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
    check_is_fitted(model)
    figure = _figure(figure, 8, 3)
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
    fitted = fitted_model(model)
    known = fitted.labels
    data = (
        _fitted_rows(model)
        if X is None
        else read_dataset(model, X, y, task, reset=False, known_tasks=known.tasks)
    )
    labels, names = data.labels, names_of(data.labels.tasks)
    shown = names[:_MOST_PANELS] if tasks is None else list(tasks)
    numbers = list(map(labels.place_of, shown))
    if not shown or None in numbers:
        raise ValueError(f"tasks must be among {names[:20]}, got {shown}.")
    figure = _figure(figure, max(2.2 * len(shown), 3.2) + 1, 4.8)
    panels = figure.subplots(2, len(shown), squeeze=False)
    legend = {}
    for name, number, (before, after) in zip(shown, numbers, panels.T, strict=True):
        drawn = np.random.default_rng(0).permutation(labels.sizes[number])[:_MOST_POINTS]
        rows, codes = labels.rows_of(number)[drawn], labels.codes_of(number)[drawn]
        groups = known.groups(read_tasks(name, len(rows)), len(rows), getattr(model, "unseen_task", "shared"))
        mapped = fitted.index.transform(data.X[rows], groups, 1)
        classes = labels.classes[labels.column(number)]
        for axes, points in ((before, as_dense(data.X[rows])), (after, mapped)):
            plane = _principal_plane(points)
            for code in np.unique(codes):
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
    if not labels.multi_label and len(legend) <= _MOST_IN_LEGEND:
        handles, texts = zip(*((legend[code], _plain(classes[code])) for code in sorted(legend)), strict=True)
        columns = 1 + len(legend) // 16
        figure.legend(
            handles, texts, loc="outside right center", ncols=columns, frameon=False, markerscale=1.6
        )
    return figure


@documented
def column_weights(model: Any, X: Any = None, *, figure: Any = None) -> Any:
    """Draw the weight of each column in the shared metric, and what each task adds to it.

    A weight is the metric's diagonal entry times the column's variance, so it does not depend on the column's
    units. The mean task's weights sum to 100.

    Parameters
    ----------
    model : estimator
        A fitted `LMNN`, `MultiTaskLMNN`, or either classifier.
    X : array, sparse matrix, table or None
        The rows that give the variances. None is the fitted ones, which `LMNN` does not keep.

    Returns
    -------
    matplotlib.figure.Figure
        The picture.
    """
    fitted = fitted_model(model)
    rows = as_dense(_fitted_rows(model).X) if X is None else read_rows(model, X, None, reset=False)[0]
    metric, labels = fitted.metric, fitted.labels
    variance, tasks = metric.space.transform.apply(rows).var(axis=0, dtype=np.float64), names_of(labels.tasks)
    shared = metric.matrix([], with_shared=True).diagonal() * variance
    added = variance * [
        metric.matrix(metric.added_factors(task), False).diagonal() for task in labels.task_keys
    ]
    if len(tasks) == 1:
        shared, added = shared + added[0], 0 * added
    average = shared + added.mean(axis=0)
    percent = 100 / (average.sum() or 1)
    columns = np.sort(np.argsort(-average, kind="stable")[:_MOST_TICKS])
    shown = tasks[:_MOST_TICKS] if added.any() else []
    figure = _figure(figure, max(6, 2 + 0.25 * len(columns)), 3 + (0.8 + 0.17 * len(shown)) * bool(shown))
    panels = figure.subplots(1 + bool(shown), sharex=True, squeeze=False)[:, 0]
    places, base = range(len(columns)), percent * shared[columns]
    panels[0].bar(places, base, color="C1", label="shared")
    heaviest = f": the {len(columns)} heaviest of {len(shared)}" if len(columns) < len(shared) else ""
    panels[0].set(title=f"Weight of each column{heaviest}", ylabel="weight, %")
    if shown:
        panels[0].bar(places, percent * average[columns] - base, bottom=base, label="added by the mean task")
        panels[0].set_ylim(0, 1.3 * percent * average.max())
        panels[0].legend(frameon=False, ncols=2)
        image = panels[1].imshow(percent * added[: len(shown), columns], aspect="auto", cmap="Blues", vmin=0)
        panels[1].set_yticks(range(len(shown)), map(_plain, shown), fontsize="small")
        panels[1].set_ylabel("task" if len(shown) == len(tasks) else f"task ({len(shown)} of {len(tasks)})")
        figure.colorbar(image, ax=panels[1], label="added by the task, %")
    names = feature_columns(model)
    _label_columns(panels[-1], [names[column] for column in columns])
    return figure


@documented
def task_similarity(model: Any, *, figure: Any = None) -> Any:
    """Draw `model.task_similarity()` as a heat map.

    Parameters
    ----------
    model : estimator
        A fitted `MultiTaskLMNN`, or either classifier.

    Returns
    -------
    matplotlib.figure.Figure
        The picture.
    """
    similarity = model.task_similarity()
    figure = _figure(figure, 5, 4.2)
    axes = figure.subplots()
    figure.colorbar(
        axes.imshow(similarity, vmin=0, vmax=1, cmap="viridis"), ax=axes, label="cosine", shrink=0.8
    )
    step = 1 + (len(similarity) - 1) // _MOST_TICKS
    names = names_of(model.tasks_[::step])
    _label_columns(axes, names, step, room=32)
    axes.set_yticks(range(0, len(similarity), step), map(_plain, names), fontsize="small")
    axes.set_title("Similarity of the tasks' own metrics")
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
    groups = [*(tasks[:_MOST_TICKS] if len(tasks) > 1 else []), ("mean", report["mean"])]
    methods, title = dict(report["methods"]), None
    means = {method: own["error"] or 0 for method, own in report["mean"].items()}
    # Among many classes its bars would dwarf the others.
    if (majority := means.pop("majority", 0)) > 3 * max(means.values(), default=np.inf):
        title = f"{methods.pop('majority')}, not drawn: {majority:.1f}%"
    figure = _figure(figure, max(5.5, 1.5 + 0.11 * len(methods) * len(groups)), 3.6)
    axes = figure.subplots()
    width = 0.8 / len(methods)
    for at, (method, name) in enumerate(methods.items()):
        heights, spreads = (
            np.array([figures[method][key] for _, figures in groups], float)
            for key in ("error", "standard_error")
        )
        places = np.arange(len(groups)) + (at + 0.5) * width - 0.4
        colour = _METHOD_COLOURS.get(method, "C0")
        axes.bar(
            places,
            heights,
            width,
            yerr=np.nan_to_num(spreads),
            color=colour,
            label=name,
            error_kw={"elinewidth": 0.8},
        )
    _label_columns(axes, [name for name, _ in groups])
    subset = f" (the first {_MOST_TICKS} of {len(tasks)})" if len(tasks) > _MOST_TICKS else ""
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
    if query not in explained.answers.index:
        raise ValueError(f"query must be from 0 to {len(explained.answers) - 1}, got {query!r}.")
    answer, rows, columns = (
        table[table.index == query][:_MOST_TICKS].to_dict("records") for table in explained
    )
    winner, runner_up = answer[0]["prediction"], answer[0]["runner_up"]
    figure = _figure(figure, 10, 1.6 + 0.42 * max(len(rows), len(columns)))
    left, right = figure.subplots(1, 2)
    colours = {winner: "C0", runner_up: "C1"}
    names = [f"row {own['row']}, task {_plain(own['task'])}: {_plain(own['label'])}" for own in rows]
    _ranked_bars(
        left, names, [own["share"] for own in rows], [colours.get(own["label"], "0.6") for own in rows]
    )
    left.set(
        title="Training rows", xlabel="share of the answer" + ("" if answer[0]["exact"] else ", estimated")
    )
    pulls = [own["contribution"] for own in columns]
    names = [
        f"{_plain(own['column'])} = {_short(own['value'])}\n"
        f"({_short(own['prediction_value'])} against {_short(own['runner_up_value'])})"
        for own in columns
    ]
    _ranked_bars(right, names, pulls, ["C0" if pull >= 0 else "C1" for pull in pulls])
    right.set(title="Columns (and each class's values)", xlabel=f"contribution to {_plain(winner)}")
    title = f"{_plain(winner)} ({answer[0]['probability']:.0%})"
    if columns:
        title += f", and not {_plain(runner_up)} ({answer[0]['runner_up_probability']:.0%})"
    figure.suptitle(title)
    return figure


def _short(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _ranked_bars(axes: Any, names: list[str], lengths: list[float], colours: list[str]) -> None:
    axes.barh(range(len(names)), lengths, color=colours or None)
    axes.set_yticks(range(len(names)), names, fontsize="small")
    axes.invert_yaxis()


def _figure(figure: Any, width: float, height: float) -> Any:
    if figure is not None:
        return figure
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("Pictures need matplotlib: pip install 'mtlmnn[plot]'") from error
    return Figure(figsize=(width, height), layout="constrained")


def _fitted_rows(model: Any) -> Dataset:
    fitted = fitted_model(model)
    if fitted.rows is None:
        raise ValueError(f"This {type(model).__name__} does not keep its rows, so pass them.")
    return Dataset(fitted.rows.whole(), fitted.labels)


def _principal_plane(points: np.ndarray) -> np.ndarray:
    if len(points) < 2:
        return np.zeros((len(points), 2))
    left, lengths, _ = randomized_svd(points - points.mean(axis=0), 2, random_state=0)
    return np.pad(left * lengths, ((0, 0), (0, 2 - len(lengths))))


def _plain(name: Any) -> str:
    """A name that fits, and that matplotlib will not take for a formula."""
    text = str(name)
    return (text if len(text) <= 20 else text[:19] + "…").replace("$", r"\$")


def _label_columns(axes: Any, names: Sequence[Any], step: int = 1, room: int = 64) -> None:
    """`room` is about how many characters fit side by side."""
    labels = list(map(_plain, names))
    slant = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(labels) * max(map(len, labels)) > room
    axes.set_xticks(range(0, len(names) * step, step), labels, fontsize="small", **slant if crowded else {})
