"""Opening the model files and pickles of earlier formats. `mtlmnn._moved` has the modules that they name.

Format 1 held an estimator's `__dict__` under the names of that time. Format 2 differs from the present one
in what one parameter means, and in the first step of a pipeline.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._data.column_types import Categories
from .._data.encoder import Encoder
from .._data.labels import Labels, Vocabulary
from .._data.values import key_among
from .._metric.metric import Group, Metric
from .._metric.rows import StoredRows
from .._metric.space import Space
from .._model import idealized
from .._model.fitted import FittedModel, Report, Tuning
from .._model.idealized import IdealizedModel, PairReport
from .._model.linear import LinearModel
from .._preprocessing.scalers import TRANSFORMS
from .._utils.arrays import Array

State = dict[str, Any]


class Record:
    """What a pickle gets in place of a class that is gone. It reads like the dict that a file gives."""

    def keys(self) -> Iterable[str]:
        return vars(self).keys()

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


# The names under which pickles of format 1 ask for it; see `mtlmnn._moved`.
Metrics = Labelled = FeatureMap = TableColumns = Record


def upgrade_format_2(state: State) -> State:
    """Return the parameters under which a stored blend gives its old answers.

    Format 2 bent the scores of an uncalibrated vote in a blend, as the calibration (0, 1, 0) does.
    """
    entries = state.get("blend")
    if state.get("decision") != "blend" or not entries or state.get("calibration") is not None:
        return state
    if len(entries) == 1 and not entries[0].keys() & {"scale", "diagonal"}:
        return state
    votes = ("vote", "distance", "energy")
    bent = [
        {**entry, "calibration": [0.0, 1.0, 0.0]}
        if entry.get("decision") in votes and entry.get("calibration") is None
        else entry
        for entry in entries
    ]
    return state | {"blend": bent}


def upgrade_preparation(state: State) -> State:
    """Return the attributes of a pipeline's first step from formats 1 and 2, with an encoder in their place.

    That encoder fills and one-hot encodes as the step did, with no flags for gaps.
    """
    state = {"task_column": None, "keep_task": True} | state
    del state["fill"]
    if "categories_" not in state:
        return state
    numbers, categories, modes = (state.pop(f"{name}_") for name in ("number_columns", "categories", "modes"))
    bundles = {}
    for at, (name, levels) in enumerate(categories.items(), len(numbers)):
        gap = levels.index(modes.get(name, "")) if modes.get(name, "") in levels else -1
        bundles[at] = Categories("category", levels, np.zeros(len(levels)), gap)
    encoder = Encoder([*numbers, *categories], bundles, state.pop("medians_"))
    names = state.get("names_") or encoder.names
    return {"task_": None, "named_": True} | state | {"names_": names, "encoder_": encoder.to_state()}


def respell_format_1(content: State) -> State:
    """Return a file's JSON with today's tags, its records as plain objects, and the estimator's `kind`."""
    ((kind, _),) = content["estimator"].values()
    return {"kind": kind, **{name: _respell(node) for name, node in content.items()}}


def _respell(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_respell, node))
    if not isinstance(node, dict):
        return node
    ((tag, parts),) = node.items()
    if tag == "record":
        return {name: _respell(field) for name, field in parts[1].items()}
    return {f"${tag}": _respell(parts)}


def table_of_format_1(content: State) -> tuple[State | None, State | None]:
    """Return what a file now calls `table` and `preparation`."""
    if (old := content["preparation"]) is None:
        return content["columns"], None
    parameters = {name: old[name] for name in ("categorical", "fill", "standardize")}
    learned = {name[:-1]: value for name, value in old.items() if name.endswith("_")}
    output = old.get("_sklearn_output_config", {}).get("transform")
    return content["columns"], {"parameters": parameters, **learned, "output": output}


def upgrade_format_1(state: State) -> tuple[State, Any]:
    """Return the parameters and whatever else stays on the estimator, and its fitted model or None."""
    state = dict(state)
    if "_table_columns" in state:
        state["_table"] = dict(state.pop("_table_columns"))
    for mark, upgrade in (
        ("_metrics", _metric_model),
        ("_map", _idealized_model),
        ("task_coef_", _linear_model),
    ):
        if mark in state:
            return state, upgrade(state)
    return state, None


def _metric_model(state: State) -> FittedModel:
    if "_parts" in state:
        parts, targets = state.pop("_parts"), state.pop("_target_tables", [])
        labels = Labels.joined(
            [Labels.from_table(p["tasks"], p["classes"], p["labels"], p["task_of_row"]) for p in parts]
        )
        batches = tuple(part["X"] for part in parts)
        rows = StoredRows(batches) if all(batch.shape[1] for batch in batches) else None
    else:  # LMNN kept no labels
        targets, rows = [state.pop("target_neighbors_", np.empty((0, 0), np.intp))], None
        no_labels = np.empty((0, 1), np.int32)
        labels = Labels.from_table(np.zeros(1, np.int64), [np.empty(0)], no_labels, no_labels[:, 0])
    # A model that a callback stored in mid-fit has no report or targets, or those of an earlier fit.
    if "tasks_" in state and [len(table) for table in targets] != [labels.n_rows] * len(labels.classes):
        targets = [np.full((labels.n_rows, 1), -1, np.intp) for _ in labels.classes]
    unknown = {
        "objective": math.inf,
        "dual_gap": math.inf,
        "history": [],
        "best_iteration": 0,
        "n_anchors": 0,
        "sampled": False,
    }
    report = Report(**{name: state.pop(f"{name}_", default) for name, default in unknown.items()})
    tuning = None
    if "best_params_" in state:
        tuning = Tuning(state.pop("cv_results_"), state.pop("best_index_"), state.pop("best_params_"))
    metric = _metric(state.pop("_metrics"), labels.tasks, "auto" if state.get("scale") else None)
    gammas = _by_key(state.pop("_added_gammas", {}), labels.tasks)
    return FittedModel(metric, labels, rows, targets, report, False, None, gammas, tuning)


def _by_key(by_name: Mapping[Any, Any], tasks: Array) -> dict[Any, Any]:
    return {key_among(tasks, name): value for name, value in by_name.items()}


def _metric(old: State, tasks: Array, scale: str | None) -> Metric:
    groups = {
        name: Group([key_among(tasks, task) for task in old["group_members"][name]], factor)
        for name, factor in old["group_factors"].items()
    }
    space = Space(old["column_scale"], old["projection"], TRANSFORMS[scale]())
    return Metric(space, old["shared"], old["span"], _by_key(old["task_factors"], tasks), groups)


def _idealized_model(state: State) -> IdealizedModel:
    state.setdefault("nu_", state["nu"])  # the earliest files had no nu="auto"
    report = PairReport(
        *(state.pop(f"{name}_") for name in ("nu", "margin", "objective", "dual_gap", "n_iter"))
    )
    return IdealizedModel(
        idealized.FeatureMap(**state.pop("_map")),
        state.pop("_eigenvalues"),
        state.pop("_n_features_out"),
        report,
    )


def _linear_model(state: State) -> LinearModel:
    classes = state.pop("classes_")
    multi_label = isinstance(classes, list)
    labels = Vocabulary(state.pop("tasks_"), classes if multi_label else [classes], multi_label)
    names = ("shared_coef_", "shared_intercept_", "task_coef_", "task_intercept_", "n_iter_")
    return LinearModel(labels, list(state.pop("task_classes_").values()), *map(state.pop, names))
