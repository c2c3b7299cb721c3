"""`mtlmnn demo`."""

import argparse

import pandas as pd

from .._classifier import MultiTaskLMNNClassifier
from .._io.tables.columns import TableColumns
from .._io.tables.training_table import TrainingTable
from ..datasets import load_isolet
from .evaluation.comparison import compare
from .evaluation.display import show_report
from .evaluation.holdout import hold_out
from .report import show


def run(args: argparse.Namespace) -> None:
    isolet = load_isolet()
    rows, columns = isolet.data.shape
    show(f"Isolet: {rows:,} spoken letters in {columns} columns. Each group of speakers is a task.")
    table = TrainingTable(
        TableColumns([], [], ["letter"]), [], pd.DataFrame(isolet.data), isolet.target, isolet.task
    )
    holdout, metrics = hold_out(table, "rows", 0.4, 1, 0), ("euclidean", "per_task", "union", "mt_lmnn")
    show_report(compare(table, holdout, metrics, MultiTaskLMNNClassifier(random_state=0)))
