"""What `--scheduler` adds: workers that read Parquet files, and write them."""

import argparse
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._dask.collections import Compute, delayed_call, delayed_constant
from .._dask.placement import placement
from .._dask.sampling import most_rows, sample_partitions
from .._data.labels import Labels
from .._data.reading import read_labels, read_tasks
from .._data.stacking import stacked_as_they_come
from .._pipeline import TableModel
from .._utils.files import allowed_mode
from .output import column_choices, progress, read_options, training_table
from .tables.base import InputError, Notes, import_extra, report_notes, taking_notes, warn
from .tables.parquet import Piece
from .tables.read import parquet_pieces, read_chunks, task_of_file
from .tables.training import TablePlan, TrainingTable
from .tables.write import write_table

Results = Callable[[TableModel, list[Piece]], Iterable[pd.DataFrame]]


@contextmanager
def connected(address: str) -> Iterator[tuple[Any, Compute]]:
    """A client, and the means to compute on it."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'mtlmnn[dask]'") from None
    with Client(address, direct_to_workers=True, set_as_default=False) as client, placement(client) as place:
        yield client, place.compute


def fetched_table(args: argparse.Namespace, compute: Compute) -> TrainingTable:
    """The whole table, or a sample if it is in Parquet and past the limit."""
    options, setting = read_options(args), args.max_fetched_rows
    if (pieces := parquet_pieces(args.files, options)) is None:
        if setting is not None:
            raise InputError("--max-fetched-rows needs Parquet files, which are all that the workers read")
        return training_table(args)
    if not (n_rows := sum(piece.n_rows for piece in pieces)):
        return training_table(args)
    plan = TablePlan.of(pieces, options, column_choices(args))[0]
    if (limit := most_rows(setting or "auto", n_rows, n_rows * len(plan.parts.features))) == n_rows:
        return training_table(args)
    # Arrow would keep what it took to read the first rows.
    import_extra("pyarrow", "parquet").default_memory_pool().release_unused()
    balanced = getattr(args, "class_weight", None) == "balanced"
    table = sample_training_table(plan, pieces, limit, balanced, compute)
    if setting is None:
        warn(
            f"the model is fitted on a sample of {len(table.X):,} of the {n_rows:,} rows, which it keeps; "
            "more may be more accurate: use --max-fetched-rows"
        )
    return table


def write_folder(args: argparse.Namespace, model: TableModel, results: Results) -> None:
    """A part for each piece of the input, in its order. The folder appears once it is complete."""
    if (pieces := parquet_pieces(args.files, read_options(args))) is None:
        raise InputError("with --scheduler, the input must be Parquet files or folders")
    output = args.output.resolve()
    draft = output.with_name(f".{secrets.token_hex(8)}.tmp")
    # Tools sort names as text, so all numbers have one width.
    parts = [draft / f"part-{at:0{max(len(str(len(pieces))), 5)}}.parquet" for at in range(len(pieces))]
    draft.mkdir(allowed_mode(output, [piece.path for piece in pieces]))
    try:
        with (
            connected(args.scheduler) as (_, compute),
            progress("rows", sum(p.n_rows for p in pieces)) as bar,
        ):
            shared, notes = delayed_constant(model), []
            writes = [
                delayed_call(_write_part, shared, results=results, piece=piece, path=path)
                for piece, path in zip(pieces, parts, strict=True)
            ]
            for piece, own in zip(pieces, compute(writes), strict=True):
                notes.append(own)
                bar.update(piece.n_rows)
        for unfinished in set(draft.iterdir()).difference(parts):  # of workers that died
            unfinished.unlink(missing_ok=True)
        if output.exists():
            output.rmdir()
        draft.rename(output)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    report_notes(notes)


def _write_part(model: TableModel, *, results: Results, piece: Piece, path: Path) -> Notes:
    piece.require_in_reach()
    if not path.parent.is_dir():
        raise InputError(
            f"a worker cannot reach {path.parent.parent}; write to a folder that all machines share"
        )
    with taking_notes() as notes:
        write_table(results(model, [piece]), path)
    return notes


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
