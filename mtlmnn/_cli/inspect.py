"""`mtlmnn inspect`."""

import argparse
from typing import Any

from .. import plot
from .._base.base import fitted_model
from .._learner import MultiTaskLMNN
from .._persistence.model_file import load
from .._pipeline import TableModel
from .output import check_picture, save_picture, show, show_table
from .tables.base import InputError, listing

_SCALES = {
    None: "none: the columns keep their units",
    "uniform": "uniform: one factor for all columns",
    "per column": "per column: unlike columns were evened out",
    "standard": "standard: all columns have one standard deviation",
    "asinh": "asinh: long tails are drawn in, then as standard",
    "rank": "rank: each cell counts by its place in its column",
}


def run(args: argparse.Namespace) -> None:
    check_picture(args.plot, [args.model])
    model = TableModel.unpack(load(args.model))
    estimator = model.estimator
    if args.plot and not isinstance(estimator, MultiTaskLMNN):
        raise InputError(
            f"--plot needs a model that keeps its rows, which {type(estimator).__name__} does not"
        )
    for name, fact in _facts(model).items():
        if fact:
            show(f"{name:<14}{fact}")
    if isinstance(estimator, MultiTaskLMNN):
        sizes = fitted_model(estimator).labels.sizes
        tasks = zip(estimator.task_classes_.items(), sizes, strict=True)
        rows = [[str(task), f"{size:,}", f"{len(classes):,}"] for (task, classes), size in tasks]
        show()
        show_table([["task", "rows", "classes"], *rows])
    if args.plot:
        save_picture(_overview(estimator), args.plot)


def _facts(model: TableModel) -> dict[str, Any]:
    estimator, columns, preparation = model.estimator, model.columns, model.preparation
    own = columns or model.own_columns()
    names = own.features if columns or own.named else None
    facts = {
        "estimator": type(estimator).__name__,
        "columns": f"{estimator.n_features_in_} without names" if names is None else listing(names),
        "label": columns and listing(columns.labels),
        "task from": columns
        and ("file name" if columns.task_per_file else columns.task and repr(columns.task)),
        "layout": columns and _layout(columns.layout),
        "classes": not model.has_several_labels and listing(getattr(estimator, "classes_", ())),
        "categorical": preparation and listing(preparation.categories_),
        "standardized": preparation and preparation.standardize and "yes",
        "gaps": preparation and preparation.fill and "filled with the median",
        "scale": hasattr(estimator, "scale_") and _SCALES.get(estimator.scale_, estimator.scale_),
        "settings": _assignments(estimator.get_params()),
        "tuned": _assignments(getattr(estimator, "best_params_", {})),
    }
    if hasattr(estimator, "dual_gap_"):
        facts["objective"] = f"{estimator.objective_:.6g}"
        facts["proven gap"] = f"{estimator.dual_gap_:.1e} after {estimator.n_iter_} round(s)"
    if getattr(estimator, "sampled_", False):
        facts["sampled"] = f"{estimator.n_anchors_:,} anchors"
    return facts


def _layout(layout: dict[str, Any]) -> str:
    flags = ("sheet", "sep", "decimal", "skip_rows", "header", "na_values", "as_typed")
    return ", ".join(f"{name}={layout[name]!r}" for name in flags if name in layout)


def _assignments(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={value}" for name, value in values.items() if value is not None and value is not False
    )


def _overview(estimator: MultiTaskLMNN) -> Any:
    from matplotlib.figure import Figure

    figure: Any = Figure(figsize=(13, 13), layout="constrained")
    top, middle, bottom = figure.subfigures(3, height_ratios=[3, 5.2, 4.8])
    plot.convergence(estimator, figure=top)
    if len(estimator.tasks_) > 1:
        middle, beside = middle.subfigures(1, 2, width_ratios=[3, 2])
        plot.task_similarity(estimator, figure=beside)
    plot.column_weights(estimator, figure=middle)
    plot.embedding(estimator, figure=bottom)
    return figure
