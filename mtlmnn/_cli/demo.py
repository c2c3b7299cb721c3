"""`mtlmnn demo`."""

import argparse

import pandas as pd

from .._classifier import MultiTaskLMNNClassifier
from .._cv import MultiTaskLMNNClassifierCV
from ..datasets import load_isolet
from .evaluation import METHODS
from .evaluation.commands import show_report
from .evaluation.comparison import compare, hold_out
from .output import show
from .tables.columns import TableColumns
from .tables.training import TrainingTable


def run(args: argparse.Namespace) -> None:
    isolet = load_isolet()
    rows, columns = isolet.data.shape
    show(f"Isolet: {rows:,} spoken letters in {columns} columns. Each group of speakers is a task.")
    table = TrainingTable(
        TableColumns([], [], ["letter"]), [], pd.DataFrame(isolet.data), isolet.target, isolet.task
    )
    plain, tuned = MultiTaskLMNNClassifier(random_state=0), MultiTaskLMNNClassifierCV(random_state=0)
    show_report(
        compare(table, hold_out(table, "rows", 0.8, 1, 0), METHODS.keys() - {"majority"}, plain, tuned)
    )
    show()
    show(
        "Euclidean, per-task, union and mt-LMNN let three neighbours vote. They learn no metric, one for each"
    )
    show(
        "task, one for all, and both at once. 'tuned' is MultiTaskLMNNClassifierCV, the class to start with."
    )
    show("Logistic regression and the random forest are scikit-learn's.")
