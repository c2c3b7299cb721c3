"""All that a fit of an LMNN estimator leaves. docs/model-file.md describes its state."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .._data.constraints import stack_tables
from .._data.labels import Labels
from .._data.values import places_in
from .._metric.index import NeighborIndex, survives_add_task
from .._metric.metric import Metric
from .._metric.rows import ReferenceSet, StoredRows
from .._metric.space import Space
from .._rules import RULES
from .._rules.base import RuleKey, ScalingParams
from .._rules.blend import Blend, FittedRules
from .._utils.arrays import Array
from .._utils.cache import Cache


@dataclass(frozen=True)
class Report:
    """How the solver ended. The estimator shows each field as a fitted attribute."""

    objective: float
    dual_gap: float
    history: list[dict[str, Any]]
    best_iteration: int
    n_anchors: int
    sampled: bool


@dataclass(frozen=True)
class Tuning:
    """What the search for settings found. The estimator shows each field as a fitted attribute."""

    cv_results: dict[str, Any]
    best_index: int
    best_params: dict[str, Any]


@dataclass(frozen=True)
class CalibrationFold:
    """For `score_samples`: a metric, and the numbers and tasks of stored rows that its fit did not see."""

    metric: Metric
    rows: Array
    tasks: Array


@dataclass(frozen=True)
class FittedModel:
    """A fitted model. It never changes: an update makes a new one, which the estimator swaps in whole.

    `cache` and `derived` only hold what follows from the other fields, and are filled on demand.
    """

    metric: Metric
    labels: Labels
    rows: StoredRows | None  # None for LMNN, and if they stayed on a cluster
    targets: list[Array]  # each row's target neighbours, as a table for each column of y
    report: Report
    cleaned: bool  # whether the fit clipped outliers and merged equal rows, as the energy rule then does
    groups: Array | None = None  # the codes of the `groups` of `fit`; later rows are in none
    task_gammas: dict[Any, float] = field(default_factory=dict)  # those given to `add_task`
    tuning: Tuning | None = None
    scalings: dict[ScalingParams, Space] = field(default_factory=dict)  # the diagonal metrics of a blend
    rule_states: dict[RuleKey, Any] = field(default_factory=dict)
    cache: Cache = field(default_factory=Cache)  # every copy of the rows, under one budget
    derived: dict[str, Any] = field(default_factory=dict, init=False)  # for `score_samples` and importances

    @cached_property
    def index(self) -> NeighborIndex:
        """The maps and searches of the learned metric."""
        reference = ReferenceSet(self.rows or StoredRows(()), self.labels, self.cleaned, self.groups)
        return NeighborIndex(self.metric, reference, self.cache)

    @cached_property
    def rules(self) -> FittedRules:
        """What a `Blend` needs in order to answer."""
        return FittedRules(self.index, self.scalings, self.rule_states)

    @property
    def calibration_folds(self) -> list[CalibrationFold]:
        """Those of `score_samples`, or an empty list if it has not been called."""
        return self.derived.get("folds", [])

    def with_rules(self, blend: Blend, expects_new_tasks: bool, threads: int) -> "FittedModel":
        """Return this model with all that the blend has to learn, and no other rule's state."""
        scalings = {
            scaling: self.rules.index(scaling, threads).metric.space
            for scaling in filter(None, blend.scalings(self.rules))
        }
        rules = [*blend.rules, *(rule.for_new_tasks() for rule in blend.rules if expects_new_tasks)]
        states = {rule.key: self.rules.state(rule, threads) for rule in rules if rule.state_type}
        return replace(self, scalings=scalings, rule_states=states)

    def with_task(self, added: "FittedModel", task_gammas: dict[Any, float]) -> "FittedModel":
        """Return this model with one more task. `added` has only that task's rows, but the whole metric."""
        labels, states = self.labels.with_task(added.labels), self.rule_states
        if states and len(labels.classes[0]) > len(self.labels.classes[0]):
            new_codes = places_in(labels.classes[0], self.labels.classes[0])
            states = {key: state.recoded(new_codes) for key, state in states.items()}
        return replace(
            self,
            metric=added.metric,
            labels=labels,
            rows=self.rows and added.rows and StoredRows(self.rows.batches + added.rows.batches),
            targets=stack_tables(self.targets, added.targets[0], self.labels.multi_label),
            report=added.report,
            task_gammas=task_gammas,
            rule_states=states,
            cache=self.cache.filtered(survives_add_task),
        )

    def to_state(self) -> dict[str, Any]:
        """Return the plain values of a model file."""
        spaces = [{**key._asdict(), "space": space.to_state()} for key, space in self.scalings.items()]
        machines = [
            {
                "decision": decision,
                **dict(params),
                "columns": scaling and scaling._asdict(),
                **state.to_state(),
            }
            for (decision, scaling, params), state in self.rule_states.items()
        ]
        return {
            "metric": self.metric.to_state(),
            "labels": self.labels.to_state(),
            "batches": self.rows and self.rows.to_state(),
            "targets": self.targets,
            "report": dict(vars(self.report)),
            "cleaned": self.cleaned,
            "groups": self.groups,
            "task_gammas": [{"task": task, "gamma": gamma} for task, gamma in self.task_gammas.items()],
            "tuning": self.tuning and dict(vars(self.tuning)),
            "fittings": {"spaces": spaces, "machines": machines},
            "probes": [vars(fold) | {"metric": fold.metric.to_state()} for fold in self.calibration_folds],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedModel":
        """Return the model that `to_state` has described."""
        fittings = state.get("fittings", {"spaces": [], "machines": []})
        scalings = {
            ScalingParams(entry["scale"], entry["diagonal"]): Space.from_state(entry["space"])
            for entry in fittings["spaces"]
        }
        rule_states = {}
        for entry in fittings["machines"]:
            rule_type = RULES[entry["decision"]]
            scaling = entry["columns"] and ScalingParams(**entry["columns"])
            params = tuple((name, entry[name]) for name in sorted(rule_type.hyperparameters))
            rule_states[RuleKey(rule_type.name, scaling, params)] = rule_type.state_type.from_state(entry)
        model = cls(
            Metric.from_state(state["metric"]),
            Labels.from_state(state["labels"]),
            state["batches"] and StoredRows.from_state(state["batches"]),
            state["targets"],
            Report(**state["report"]),
            state["cleaned"],
            state.get("groups"),
            {entry["task"]: entry["gamma"] for entry in state["task_gammas"]},
            state["tuning"] and Tuning(**state["tuning"]),
            scalings,
            rule_states,
        )
        model.derived["folds"] = [
            CalibrationFold(Metric.from_state(entry["metric"]), entry["rows"], entry["tasks"])
            for entry in state.get("probes", ())
        ]
        return model
