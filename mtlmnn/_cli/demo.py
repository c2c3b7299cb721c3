"""`mtlmnn demo`."""

import argparse
from typing import Any

import pandas as pd

from .._classifier import MultiTaskLMNNClassifier
from .._io.tables.columns import TableColumns
from .._io.tables.training_table import TrainingTable
from ..datasets import load_isolet
from .comparison import compare, show_report
from .report import show


def add_commands(commands: Any) -> None:
    commands.add_parser("demo", help="compare four metrics on the Isolet data").set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    isolet = load_isolet()
    rows, columns = isolet.data.shape
    show(f"Isolet: {rows:,} spoken letters in {columns} columns. Each group of speakers is a task.")
    table = TrainingTable(
        TableColumns([], [], ["letter"]), [], pd.DataFrame(isolet.data), isolet.target, isolet.task
    )
    show_report(compare(table, MultiTaskLMNNClassifier(random_state=0), splits=1, test_fraction=0.4))
