"""All that a fit of the regressor leaves. docs/file-formats.md describes its state."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from .._data.dataset import Dataset
from .._data.labels import Labels, RowsByTask
from .._metric.index import NeighborIndex
from .._metric.metric import Metric
from .._metric.rows import ReferenceSet, StoredRows
from .._metric.space import Space
from .._model.fitted import Novelty
from .._utils.arrays import Array
from .._utils.cache import Cache
from .columns import ColumnMap
from .kernel import Kernel
from .posterior import Block, Posterior
from .rows import TrainingRows
from .warp import Warp


@dataclass(frozen=True)
class RegressionModel:
    """A fitted regressor. It never changes, and the fields from `novelty` on are as in `FittedModel`."""

    posterior: Posterior
    warp: Warp
    # What calibrates the standard deviations, by the key of the task. None is for any other task.
    spreads: dict[Any, float]
    novelty: Novelty = field(default_factory=Novelty)
    reference: ReferenceSet | None = None
    cache: Cache = field(default_factory=Cache)
    derived: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def labels(self) -> Labels:
        """The tasks, weights and targets of the stored rows."""
        return self.posterior.train.labels

    @property
    def data(self) -> Dataset:
        """The stored rows, with their labels and groups."""
        train = self.posterior.train
        return Dataset(train.stored.whole(), replace(train.labels, n_fitted=None), None, train.group_codes)

    @cached_property
    def index(self) -> NeighborIndex:
        """The stored rows as one class, as the tools that it shares with the classifiers take them."""
        train = self.posterior.train
        reference = self.reference or ReferenceSet(
            train.stored, train.labels.as_one_class(), True, train.group_codes
        )
        return NeighborIndex(Metric.of_columns(self.posterior.column_map.space), reference, self.cache)

    def predict(
        self, X: Array, groups: RowsByTask, threads: int, with_std: bool = False
    ) -> tuple[Array, ...]:
        """Return the means for encoded rows, and if asked their standard deviations."""
        means, variances = self.posterior.predict(X, groups, with_std, threads)
        if not with_std:
            return (self.warp.mean(means),)
        deviations = self.warp.deviation(means, variances)
        for task, rows in groups:
            deviations[rows] *= self.spreads.get(self.labels.key_at(task), self.spreads[None])
        return self.warp.mean(means), deviations

    def to_state(self) -> dict[str, Any]:
        """Return the plain values of a model file."""
        posterior, train = self.posterior, self.posterior.train
        return {
            "labels": train.labels.to_state(),
            "batches": train.stored.to_state(),
            "groups": train.group_codes,
            "space": posterior.column_map.space.to_state(),
            "centre": posterior.column_map.centre,
            "kernel": posterior.kernel._asdict(),
            "is_exact": posterior.is_exact,
            "values": posterior.values,
            "unseen": posterior.unseen,
            "blocks": [dict(vars(block)) for block in (posterior.landmarks, *posterior.blocks)],
            "warp": asdict(self.warp),
            "spreads": list(map(list, self.spreads.items())),
            **self.novelty.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "RegressionModel":
        """Return the model that `to_state` has described."""
        stored, labels = StoredRows.from_state(state["batches"]), Labels.from_state(state["labels"])
        column_map = ColumnMap(Space.from_state(state["space"]), state["centre"])
        landmarks, *blocks = (Block(**block) for block in state["blocks"])
        prior = TrainingRows(stored, labels, state["groups"]), column_map, Kernel(**state["kernel"])
        posterior = Posterior(
            *prior, landmarks, state["is_exact"], state["values"], state["unseen"], tuple(blocks)
        )
        return cls(posterior, Warp(**state["warp"]), dict(state["spreads"]), Novelty.from_state(state))
