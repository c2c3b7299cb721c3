"""All that a fit of an LMNN estimator leaves. docs/file-formats.md describes its state."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.constraints import stack_tables
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.values import keys_of, places_in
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
    """For `score_samples`: a metric, and the numbers and tasks of fitted rows that its fit did not see."""

    metric: Metric
    rows: Array
    tasks: Array  # as numbered without any added tasks


@dataclass(frozen=True)
class Novelty:
    """What `score_samples` has worked out from the rows of the fit. It is filled on demand."""

    folds: list[CalibrationFold] = field(default_factory=list)
    # By the kind of query, the arguments of a `NullDistribution`.
    held_out: dict[str, list[Array]] = field(default_factory=dict)
    levels_tasks: bool = True  # as in `NullDistribution`; the folds of format 2 keep their answers without it

    def to_state(self) -> dict[str, Any]:
        """Return the plain values of a model file."""
        folds = [vars(fold) | {"metric": fold.metric.to_state()} for fold in self.folds]
        return {"probes": folds, "probe_distances": dict(self.held_out), "levels_tasks": self.levels_tasks}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Novelty":
        """Return what `to_state` has described."""
        entries = state.get("probes", ())
        folds = [
            CalibrationFold(Metric.from_state(own["metric"]), own["rows"], own["tasks"]) for own in entries
        ]
        return cls(folds, state.get("probe_distances", {}), state.get("levels_tasks", not folds))


@dataclass(frozen=True)
class FittedModel:
    """A fitted model. It never changes: an update makes a new one, which the estimator swaps in whole.

    The fields from `novelty` on only hold what follows from the other fields, and are filled on demand.
    """

    metric: Metric
    labels: Labels
    rows: StoredRows | None  # None for LMNN, for a metric only, and if they stayed on a cluster
    targets: list[Array]  # each row's target neighbours, as a table for each column of y
    report: Report
    cleaned: bool  # whether the fit clipped outliers and merged equal rows, as the energy rule then does
    groups: Array | None = None  # the codes of the `groups` of `fit`; later rows are in none
    task_gammas: dict[Any, float] = field(default_factory=dict)  # those given to `add_task`
    tuning: Tuning | None = None
    scalings: dict[ScalingParams, Space] = field(default_factory=dict)  # the diagonal metrics of a blend
    rule_states: dict[RuleKey, Any] = field(default_factory=dict)
    new_classes: list[Any] = field(default_factory=list)  # the keys of those that came after the first fit
    novelty: Novelty = field(default_factory=Novelty)
    borrowing: dict[str, Any] = field(default_factory=dict)  # as in `NeighborIndex`
    reference: ReferenceSet | None = None  # that of `index`, if an earlier model has made it
    cache: Cache = field(default_factory=Cache)  # every copy of the rows, under one budget
    derived: dict[str, Any] = field(default_factory=dict, init=False)  # for importances

    @cached_property
    def index(self) -> NeighborIndex:
        """The maps and searches of the learned metric."""
        rows = self.rows or StoredRows(())
        reference = self.reference or ReferenceSet(rows, self.labels, self.cleaned, self.groups)
        return NeighborIndex(self.metric, reference, self.cache, borrowing=self.borrowing)

    @cached_property
    def rules(self) -> FittedRules:
        """What a `Blend` needs in order to answer."""
        return FittedRules(self.index, self.scalings, self.rule_states, None, self.new_classes)

    @cached_property
    def pooled(self) -> "FittedModel":
        """The same model, in which the rows of added tasks have joined the pool."""
        labels = replace(self.labels, n_fitted=None)
        return replace(self, labels=labels, novelty=Novelty(), borrowing={}, reference=None, cache=Cache())

    @property
    def data(self) -> Dataset:
        """The stored rows, with their labels and groups."""
        if self.rows is None:
            raise ValueError(
                "This model holds no rows, since they stayed on a Dask cluster or it was saved as a metric "
                "only. Call fit on all the rows, with warm_start=True to go on from here."
            )
        return Dataset(self.rows.whole(), replace(self.labels, n_fitted=None), None, self.groups)

    def without_unused_rows(self) -> "FittedModel":
        """Return a model that has no rules yet without its rows of weight 0, or with no label."""
        used = self.labels.without_zero_weights
        if self.rows is None or len(kept := used.labelled_rows) == used.n_rows:
            return self
        data, numbers = self.data.only(used), np.full(used.n_rows + 1, -1)  # the last is for -1 itself
        numbers[kept] = np.arange(len(kept))
        targets = [numbers[table[kept]] for table in self.targets]
        return replace(
            self, labels=data.labels, rows=StoredRows((data.X,)), groups=data.groups, targets=targets
        )

    def with_rules(self, blend: Blend, expects_new_tasks: bool, threads: int) -> "FittedModel":
        """Return this model with all that the blend has to learn, and no other rule's state."""
        scalings = {
            scaling: self.rules.index(scaling, threads).metric.space
            for scaling in filter(None, blend.scalings(self.rules))
        }
        rules = [*blend.rules, *(rule.for_new_tasks() for rule in blend.rules if expects_new_tasks)]
        rules += [own for rule in blend.rules for own in rule.variants() if own.key in self.rule_states]
        states = {rule.key: self.rules.state(rule, threads) for rule in rules if rule.state_type}
        return replace(self, scalings=scalings, rule_states=states, reference=self.index.reference)

    def with_settings_of(self, old: "FittedModel") -> "FittedModel":
        """Return this fit, which takes the place of the `old` one, with what was chosen or given for that."""
        gammas = {key: gamma for key, gamma in old.task_gammas.items() if key in self.labels.task_keys}
        return replace(
            self, task_gammas=gammas, tuning=old.tuning, new_classes=old.new_classes_among(self.labels)
        )

    def new_classes_among(self, labels: Labels) -> list[Any]:
        """Return the keys of those classes in later labels that this model's first fit did not know."""
        first, present = (
            [key for names in own.classes for key in keys_of(names)] for own in (self.labels, labels)
        )
        known = set(first).difference(self.new_classes)
        return [key for key in present if key not in known]

    def with_task(self, added: "FittedModel", task_gammas: dict[Any, float]) -> "FittedModel":
        """Return this model with one more task. `added` has only that task's rows, but the whole metric."""
        # Machines that were fitted on demand are extended too, and not fitted again.
        on_demand = {key.content: state for key, state in self.cache.items() if type(key.content) is RuleKey}
        labels, states = self.labels.with_task(added.labels), self.rule_states | on_demand
        rows = self.rows and added.rows and StoredRows(self.rows.batches + added.rows.batches)
        if states and len(labels.classes[0]) > len(self.labels.classes[0]):
            new_codes = places_in(labels.classes[0], self.labels.classes[0])
            states = {key: state.recoded(new_codes) for key, state in states.items()}
        return replace(
            self,
            metric=added.metric,
            labels=labels,
            rows=rows,
            targets=stack_tables(self.targets, added.targets[0], self.labels.multi_label),
            report=added.report,
            task_gammas=task_gammas,
            rule_states=states,
            new_classes=self.new_classes_among(labels),
            reference=self.index.reference.with_task(rows, labels) if rows else None,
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
            "new_classes": self.new_classes,
            # Only with the rest of what `score_samples` needs, so that `predict` never changes the state.
            "borrowing": dict(self.borrowing) if self.novelty.folds else {},
            **self.novelty.to_state(),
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
        return cls(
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
            state.get("new_classes", []),
            Novelty.from_state(state),
            state.get("borrowing", {}),
        )
