"""What `--scheduler` adds: a Dask cluster's workers read Parquet files, and write them.

The files are split into pieces, each a run of row groups, and every piece is one task for a worker. Workers
check their rows as this process would, and return their warnings for it to issue.
"""

import argparse
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._dask.collections import Compute, concat_incrementally, delayed_call, delayed_constant
from .._dask.placement import placement
from .._dask.sampling import row_limit, sample_partitions
from .._data.labels import Labels
from .._data.reading import read_labels, read_tasks
from .._pipeline import TableModel
from .._utils.files import allowed_mode
from .output import progress
from .tables.base import (
    InputError,
    ReadOptions,
    Source,
    collect_warnings,
    import_extra,
    replay_warnings,
    warn,
)
from .tables.read import name_task_after, read_chunks, split_for_workers
from .tables.training import TableBuilder, TrainingTable, start_reading
from .tables.write import write_table

# Yields the frames of results that a model gives for the rows of some sources.
Answer = Callable[[TableModel, list[Source]], Iterable[pd.DataFrame]]


@contextmanager
def connect(address: str) -> Iterator[tuple[Any, Compute]]:
    """Yield a Dask client, and a function that runs delayed calls on its workers and yields the results."""
    client = import_extra("distributed", "dask").Client(address, direct_to_workers=True, set_as_default=False)
    with client, placement(client) as place:
        yield client, place.compute


class _PieceRows(NamedTuple):
    """The usable rows of one piece, as a worker holds them."""

    path: Path
    frame: pd.DataFrame  # indexed by the rows' positions in the piece
    warnings: list[Any]  # from `collect_warnings`


def sample_table(args: argparse.Namespace, sources: list[Source], compute: Compute) -> TrainingTable | None:
    """Return a sample of about `--max-fetched-rows` rows, which the workers draw after checking every row.

    Returns None if this process should read the whole table, since it is small enough or is not Parquet.
    """
    pieces = split_for_workers(sources, options := ReadOptions.from_flags(args))
    if pieces is None and args.max_fetched_rows:
        raise InputError("--max-fetched-rows needs Parquet files, which are all that the workers read")
    if not (pieces := [piece for piece in pieces or () if piece.n_rows]):
        return None
    # The position of each piece's first row in the whole table.
    *starts, n_rows = np.cumsum([0, *(piece.n_rows for piece in pieces)]).tolist()
    builder = start_reading(pieces, options)[0]
    limit = row_limit(args.max_fetched_rows or "auto", n_rows, n_rows * len(builder.roles.features))
    if limit == n_rows:
        return None
    # Arrow would keep the memory that it took to read the first rows.
    import_extra("pyarrow", "parquet").default_memory_pool().release_unused()
    partitions = [delayed_call(_read_piece, piece=piece, builder=builder) for piece in pieces]
    balanced = "balanced" in getattr(args, "class_weight", ())
    get_labels = partial(_read_labels, builder=builder)
    drawn = sample_partitions(partitions, get_labels, _take, limit, balanced, compute)
    origins, warnings, weights = [], [], []

    def receive_frames() -> Iterator[pd.DataFrame]:
        """Keep what is needed of each result, so that its frame can be freed once it has been stacked."""
        for start, (rows, own) in zip(starts, drawn, strict=True):
            weights.append(own.copy())
            origins.append(start + rows.frame.index.to_numpy())
            warnings.extend(rows.warnings)
            yield rows.frame

    sample = concat_incrementally(receive_frames())
    replay_warnings(warnings)
    if not len(sample):
        raise InputError("every row has a gap, so none is left")
    table = builder.build(sample, [piece.path for piece in pieces], list(map(len, origins)))
    if not args.max_fetched_rows:
        warn(
            f"the model is fitted on a sample of {len(sample):,} of the {n_rows:,} rows, which it keeps; "
            "more may be more accurate: use --max-fetched-rows"
        )
    return replace(
        table, origins=np.concatenate([*origins, [n_rows]]), sampling_weights=np.concatenate(weights)
    )


def _read_piece(*, piece: Source, builder: TableBuilder) -> _PieceRows:
    """On a worker, read and check one piece, and return its usable rows."""
    with _on_worker(piece) as warnings:
        frames, _, _ = builder.extract_rows(read_chunks([piece], builder.options), allow_empty=True)
    return _PieceRows(piece.path, pd.concat(frames), warnings)


def _read_labels(rows: _PieceRows, number: int, builder: TableBuilder) -> Labels | None:
    """Return the labels and tasks by which the sample is stratified, or None if no row is usable."""
    if not (n_rows := len(rows.frame)):
        return None
    roles, tasks = builder.roles, None
    if roles.task or builder.columns.task_per_file:
        tasks = read_tasks(rows.frame[roles.task[0]] if roles.task else name_task_after(rows.path), n_rows)
    return read_labels(rows.frame[roles.labels], tasks, n_rows)


def _take(rows: _PieceRows, drawn: np.ndarray) -> _PieceRows:
    """On a worker, return only the rows at the `drawn` positions."""
    return rows._replace(frame=rows.frame.iloc[drawn])


def write_folder(args: argparse.Namespace, sources: list[Source], model: TableModel, answer: Answer) -> None:
    """Have the workers write a Parquet file of results for each piece of the input, numbered in its order.

    They write into a hidden draft, so that the folder `args.output` appears only once it is complete.
    """
    if (pieces := split_for_workers(sources, ReadOptions.from_flags(args))) is None:
        raise InputError("with --scheduler, the input must be Parquet files or folders")
    output = args.output.resolve()
    draft = output.with_name(f".{secrets.token_hex(8)}.tmp")
    n_digits = max(len(str(len(pieces))), 5)  # tools sort names as text, so all numbers have one width
    paths = [draft / f"part-{number:0{n_digits}}.parquet" for number in range(len(pieces))]
    draft.mkdir(allowed_mode(output, [piece.path for piece in pieces]))
    try:
        with connect(args.scheduler) as (_, compute), progress("rows", sum(p.n_rows for p in pieces)) as bar:
            shared_model, warnings = delayed_constant(model), []
            writes = [
                delayed_call(_write_piece, shared_model, answer=answer, piece=piece, path=path)
                for piece, path in zip(pieces, paths, strict=True)
            ]
            for piece, collected in zip(pieces, compute(writes), strict=True):
                warnings += collected
                bar.update(piece.n_rows)
        for unfinished in set(draft.iterdir()).difference(paths):  # left by workers that died
            unfinished.unlink(missing_ok=True)
        if output.exists():
            output.rmdir()
        draft.rename(output)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    replay_warnings(warnings)


def _write_piece(model: TableModel, *, answer: Answer, piece: Source, path: Path) -> list[Any]:
    """On a worker, write the results for one piece to `path`, and return the warnings."""
    with _on_worker(piece) as warnings:
        if not path.parent.is_dir():
            raise InputError(f"a worker cannot reach {path.parents[1]}; write where all machines can")
        write_table(answer(model, [piece]), path)
    return warnings


def _on_worker(piece: Source) -> Any:
    """Check that this machine sees the piece's file, and return a context that collects the warnings."""
    if not piece.path.exists():
        raise InputError(f"a worker cannot reach {piece.path}; keep the input where all machines find it")
    return collect_warnings()
