"""A training table as a sample of Parquet files that are too large for one process. Workers read them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._dask.collections import Compute, delayed_call
from ..._dask.sampling import sample_partitions
from ..._data.labels import Labels
from ..._data.reading import read_labels, read_tasks
from ..._data.stacking import stacked_as_they_come
from .parquet import Piece
from .read import read_chunks, task_of_file
from .table import InputError, Notes, report_notes, taking_notes
from .training_table import TablePlan, TrainingTable


class _Rows(NamedTuple):
    piece: Piece
    frame: pd.DataFrame  # indexed by its rows' places in the piece
    notes: Notes


def sample_training_table(
    plan: TablePlan, pieces: Sequence[Piece], limit: int, balanced: bool, compute: Compute
) -> TrainingTable:
    """Every row is checked as in `read_training_table`, and about `limit` come here."""
    partitions = [delayed_call(_usable_rows, piece=piece, plan=plan) for piece in pieces if piece.n_rows]
    files, sizes, notes, origins, n_rows = [], [], [], [], 0

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal n_rows
        for own in sample_partitions(
            partitions, partial(_labels, plan=plan), _take, limit, balanced, compute
        ):
            files.append(own.piece.path)
            sizes.append(len(own.frame))
            notes.append(own.notes)
            origins.append(n_rows + own.frame.index.to_numpy())
            n_rows += own.piece.n_rows
            yield own.frame

    rows = stacked_as_they_come(frames())
    report_notes(notes)
    if not len(rows):
        raise InputError("every row has a gap, so none is left")
    return replace(plan.table(rows, files, sizes), origins=np.concatenate([*origins, [n_rows]]))


def _usable_rows(*, piece: Piece, plan: TablePlan) -> _Rows:
    piece.require_in_reach()
    with taking_notes() as notes:
        frames, _, _ = plan.usable_rows(read_chunks([piece], plan.options), whole=False)
    return _Rows(piece, pd.concat(frames), notes)


def _labels(rows: _Rows, number: int, plan: TablePlan) -> Labels | None:
    if not (n := len(rows.frame)):
        return None
    parts, tasks = plan.parts, None
    if parts.task or plan.columns.task_per_file:
        tasks = read_tasks(rows.frame[parts.task[0]] if parts.task else task_of_file(rows.piece.path), n)
    return read_labels(rows.frame[parts.labels], tasks, n)


def _take(rows: _Rows, drawn: np.ndarray) -> _Rows:
    return rows._replace(frame=rows.frame.iloc[drawn])
