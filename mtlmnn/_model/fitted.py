"""All that a fit of an LMNN estimator leaves. docs/model-file.md describes its state."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._data.labels import Labels
from .._data.targets import stack_tables
from .._data.values import places_in
from .._metric.index import Predictor
from .._metric.metric import Metric
from .._metric.rows import StoredRows
from .._utils.arrays import Array
from .blend.panel import Fittings, Panel
from .familiarity import Familiarity, Probe


@dataclass(frozen=True)
class Report:
    objective: float
    dual_gap: float
    history: list[dict[str, Any]]
    best_iteration: int
    n_anchors: int
    sampled: bool


@dataclass(frozen=True)
class Tuning:
    """What a search for settings found."""

    cv_results: dict[str, Any]
    best_index: int
    best_params: dict[str, Any]


@dataclass(frozen=True)
class FittedModel:
    metric: Metric
    labels: Labels
    rows: StoredRows | None  # None for LMNN, and if they stayed on a cluster
    targets: list[Array]  # a table for each column of y
    report: Report
    cleaned: bool  # whether the fit merged copies and limited far rows, as the energy rule then does
    task_gammas: dict[Any, float] = field(default_factory=dict)  # those given to `add_task`
    tuning: Tuning | None = None
    fittings: Fittings = field(default_factory=Fittings)
    # Empty until familiarity is first asked for. A model that is derived from this one starts without them.
    probes: list[Probe] = field(default_factory=list, init=False)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.metric, self.rows, self.labels, self.cleaned)

    @cached_property
    def panel(self) -> Panel:
        assert self.rows is not None
        return Panel(self.metric, self.rows, self.labels, self.cleaned, self.fittings)

    @cached_property
    def familiarity(self) -> Familiarity:
        assert self.rows is not None
        return Familiarity(self.rows, self.labels, self.probes, self.panel.cache)

    def extended(self, added: "FittedModel", task_gammas: dict[Any, float]) -> "FittedModel":
        """This model with one more task. `added` has that task's rows alone, and the whole new metric."""
        rows = self.rows and added.rows and StoredRows(self.rows.batches + added.rows.batches)
        targets = stack_tables(self.targets, added.targets[0], self.labels.multi_label)
        labels = self.labels.with_task(added.labels)
        fittings = self.fittings
        if fittings.machines and len(labels.classes[0]) > len(self.labels.classes[0]):
            fittings = fittings.recoded(places_in(labels.classes[0], self.labels.classes[0]))
        model = FittedModel(
            added.metric,
            labels,
            rows,
            targets,
            added.report,
            self.cleaned,
            task_gammas,
            self.tuning,
            fittings,
        )
        model.predictor.inherit(self.predictor)
        return model

    def to_state(self) -> dict[str, Any]:
        return {
            "metric": self.metric.to_state(),
            "labels": self.labels.to_state(),
            "batches": self.rows and self.rows.to_state(),
            "targets": self.targets,
            "report": dict(vars(self.report)),
            "cleaned": self.cleaned,
            "task_gammas": [{"task": task, "gamma": gamma} for task, gamma in self.task_gammas.items()],
            "tuning": self.tuning and dict(vars(self.tuning)),
            "fittings": self.fittings.to_state(),
            "probes": [probe.to_state() for probe in self.probes],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedModel":
        model = cls(
            Metric.from_state(state["metric"]),
            Labels.from_state(state["labels"]),
            state["batches"] and StoredRows.from_state(state["batches"]),
            state["targets"],
            Report(**state["report"]),
            state["cleaned"],
            {own["task"]: own["gamma"] for own in state["task_gammas"]},
            state["tuning"] and Tuning(**state["tuning"]),
            Fittings.from_state(state["fittings"]) if "fittings" in state else Fittings(),
        )
        model.probes.extend(map(Probe.from_state, state.get("probes", ())))
        return model
