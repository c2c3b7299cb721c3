"""`mtlmnn inspect`, which describes a saved model."""

import argparse
from typing import Any

from sklearn.base import is_regressor

from .. import plot
from .._base.base import fitted_model
from .._learner import MultiTaskLMNN
from .._persistence.model_file import load
from .._pipeline import TableModel
from .._utils.text import quote_names
from .output import check_picture, save_picture, show, show_table
from .tables.base import InputError

_SCALES = {
    None: "none: the columns keep their units",
    "uniform": "uniform: one factor for all columns",
    "per column": "per column: each is divided by its spread",
    "standard": "standard: all columns have one standard deviation",
    "asinh": "asinh: long tails are compressed, then as standard",
    "rank": "rank: each cell counts by its place in its column",
}


def run(args: argparse.Namespace) -> None:
    """Print what the model knows and how it was fitted, then its tasks, and with `--plot` draw it."""
    check_picture(args.plot, [args.model])
    model = TableModel.unpack(load(args.model))
    estimator = model.estimator
    if args.plot and not isinstance(estimator, MultiTaskLMNN):
        raise InputError(f"--plot needs a multi-task LMNN model, and this is a {type(estimator).__name__}")
    for name, fact in _describe(model).items():
        if fact:
            show(f"{name:<14}{fact}")
    if isinstance(estimator, MultiTaskLMNN):
        tasks = zip(estimator.task_classes_.items(), fitted_model(estimator).labels.sizes, strict=True)
        rows = [[str(task), f"{size:,}", f"{len(classes):,}"] for (task, classes), size in tasks]
        show_table([["task", "rows", "classes"], *rows])
    if args.plot:
        save_picture(_draw_overview(estimator), args.plot)


def _describe(model: TableModel) -> dict[str, Any]:
    """Return the text of each line by its title, with a false value where the line does not apply."""
    estimator, encoder = model.estimator, model.encoder
    columns = model.columns or model.infer_columns()
    has_names, task_column = model.columns or columns.named, model.columns and columns.task
    layout_flags = ("sheet", "sep", "decimal", "skip_rows", "header", "na_values", "as_typed")
    facts = {
        "estimator": type(estimator).__name__,
        "columns": quote_names(columns.features)
        if has_names
        else f"{estimator.n_features_in_} without names",
        "label": quote_names(columns.labels),
        "task from": "file name" if columns.task_per_file else task_column and repr(task_column),
        "layout": ", ".join(f"{n}={columns.layout[n]!r}" for n in layout_flags if n in columns.layout),
        "classes": not model.has_several_labels and quote_names(getattr(estimator, "classes_", ())),
        "categorical": quote_names(encoder.names[at] for at in encoder.categories),
        "gaps": quote_names(encoder.names[at] for at in encoder.sources[encoder.flagged]),
        "standardized": model.preparation and model.preparation.standardize and "yes",
        "scale": hasattr(estimator, "scale_") and _SCALES.get(estimator.scale_, estimator.scale_),
        "settings": _format_parameters(estimator.get_params()),
        "tasks": is_regressor(estimator) and quote_names(model.tasks),
        "kernel": ", ".join(f"{name}={x:.3g}" for name, x in getattr(estimator, "kernel_", {}).items()),
        "tuned": _format_parameters(getattr(estimator, "best_params_", {})),
    }
    if hasattr(estimator, "dual_gap_"):
        facts["objective"] = f"{estimator.objective_:.6g}"
        facts["proven gap"] = f"{estimator.dual_gap_:.1e} after {estimator.n_iter_} round(s)"
    if getattr(estimator, "sampled_", False):
        facts["sampled"] = f"{estimator.n_anchors_:,} anchors"
    return facts


def _format_parameters(values: dict[str, Any]) -> str:
    """Return "name=value, ..." for the parameters that are neither None nor False."""
    return ", ".join(f"{name}={x}" for name, x in values.items() if x is not None and x is not False)


def _draw_overview(estimator: MultiTaskLMNN) -> Any:
    """Return one figure with the convergence on top, the weights in the middle, and the rows below."""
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
