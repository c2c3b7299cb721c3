"""Which systems each table and figure compares, and the errors that the paper reports."""

from dataclasses import dataclass, field

from bench.paper import metrics, rivals

SYSTEMS = {
    "euclidean": ("Euclidean", metrics.euclidean),
    "union-lmnn": ("union LMNN", metrics.union_lmnn),
    "task-lmnn": ("per-task LMNN", metrics.per_task_lmnn),
    "paper": ("mt-LMNN, the paper's method", metrics.paper_method),
    "untuned": ("mt-LMNN, untuned", metrics.untuned),
    "cv": ("MultiTaskLMNNClassifierCV", metrics.cross_validated),
    "task-net": ("per-task net", rivals.per_task_net),
    "mt-net": ("multi-task net", rivals.multi_task_net),
    "task-svm": ("per-task SVM", rivals.per_task_svm),
    "mt-svm": ("multi-task SVM", rivals.multi_task_svm),
}


@dataclass(frozen=True)
class Exhibit:
    """A table, or a figure with one experiment for each of its `amounts`."""

    name: str
    title: str
    systems: tuple[str, ...]
    published: dict[str, float] = field(default_factory=dict)
    amounts: tuple[int, ...] = ()
    axis: str = ""

    @property
    def experiments(self) -> list[str]:
        return [f"{self.name}-{amount}" for amount in self.amounts] or [self.name]


def _table(number: int, title: str, *errors: float | None) -> Exhibit:
    """`errors` are the paper's, in the order of `SYSTEMS`, with None where it has no such column."""
    ours = ("untuned", "cv")
    columns = [system for system in SYSTEMS if system not in ours]
    published = {system: error for system, error in zip(columns, errors, strict=False) if error is not None}
    systems = tuple(system for system in SYSTEMS if system in published or system in ours)
    return Exhibit(f"table{number}", f"Table {number}: {title}", systems, published)


EXHIBITS = {
    exhibit.name: exhibit
    for exhibit in (
        _table(3, "Isolet, own reference rows", 19.34, 7.37, 7.51, 5.19, 5.96, 5.48, 11.90, 7.10),
        _table(4, "Isolet, pooled reference rows", 11.53, 4.88, 6.59, 4.01),
        _table(5, "Isolet, ten random letters a task", 12.15, 4.50, 4.73, 3.85, 4.10, 4.04, 7.90),
        _table(6, "CoIL 2000", 16.70, None, 9.35, 8.60, 19.56, 20.20, 29.25),
        Exhibit(
            "figure3",
            "Figure 3: a new speaker group, pooled reference rows",
            ("euclidean", "union-lmnn", "untuned"),
            amounts=(0, 10, 20, 40, 80),
            axis="% of the new group's rows that are labelled",
        ),
        Exhibit(
            "curve",
            "Learning curve: Isolet, own reference rows",
            ("euclidean", "union-lmnn", "task-lmnn", "untuned"),
            amounts=(2, 5, 10, 20, 40),
            axis="rows per class and task",
        ),
    )
}
