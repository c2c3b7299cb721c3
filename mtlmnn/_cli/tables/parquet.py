"""Parquet files, and folders of them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from glob import glob
from itertools import product
from pathlib import Path
from urllib.parse import unquote
from uuid import UUID

import pandas as pd

from ..._utils.arrays import batched_by_size
from .base import Chunk, InputError, ReadOptions, import_extra, listing, rows_per_chunk, warn
from .cells import clean

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These formats keep deleted and outdated rows in their files, and only their log says which.
_LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json*": "Iceberg",
    "snapshot/snapshot-*": "Paimon",
    "_spark_metadata": "Spark Structured Streaming",
}
_PIECE_CELLS = 8_000_000


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file: as much as a worker reads at a time."""

    path: Path
    folder: Path | None
    groups: range
    n_rows: int

    def require_in_reach(self) -> None:
        if not self.path.exists():
            raise InputError(f"a worker cannot reach {self.path}; keep the input where all machines find it")


def _refuse_logged_table(path: Path) -> None:
    for folder, (log, kind) in product(path.resolve().parents, _LOGS.items()):
        if glob(log, root_dir=folder):
            raise InputError(
                f"{folder} is a table of {kind}, whose files also hold deleted and outdated rows; "
                "export its current rows as plain Parquet, to a folder outside it"
            )


def pieces_of(path: Path, folder: Path | None) -> Iterator[Piece]:
    """A file without rows has one too. Paths are absolute, since workers run elsewhere."""
    metadata = import_extra("pyarrow.parquet", "parquet").read_metadata(path)
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    width, first = metadata.num_columns, 0
    for wave in list(batched_by_size(sizes, lambda size: size * width, _PIECE_CELLS)) or [[]]:
        groups = range(first, first := first + len(wave))
        yield Piece(path.absolute(), folder and folder.absolute(), groups, sum(wave))


def read_parquet(
    path: Path, options: ReadOptions, folder: Path | None = None, groups: range | None = None
) -> Iterator[Chunk]:
    """Within `folder`, the path's steps such as `site=A` are columns too."""
    _refuse_logged_table(path)
    steps = (step.partition("=") for step in path.parent.relative_to(folder or path.parent).parts)
    keys = {unquote(key): unquote(value).replace(_NULL_PARTITION, "") for key, sign, value in steps if sign}
    parquet = import_extra("pyarrow.parquet", "parquet")
    with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        names, notes = file.schema_arrow.names, file.schema_arrow.pandas_metadata or {}
        stored = notes.get("index_columns", [])
        index = [clean(n) for n in names if n in stored or re.match("__(index_level_|null_dask_index)", n)]
        coded = {own["field_name"] for own in notes.get("columns", []) if own["pandas_type"] == "categorical"}
        marks = {"--categorical": [clean(name) for name in names if name in coded]}
        uuids = [column.path for column in file.schema if column.logical_type.type == "UUID"]
        groups = range(file.num_row_groups) if groups is None else groups
        sizes = [file.metadata.row_group(group).num_rows for group in range(groups.stop)]
        first, is_empty = 1 + sum(sizes[: groups.start]), not any(sizes[groups.start :])
        batches = file.iter_batches(rows_per_chunk(len(names)), list(groups), use_threads=False)
        for batch in [file.schema_arrow.empty_table()] if is_empty else batches:
            cells = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True).assign(**keys)
            for name in cells.columns.intersection(uuids):
                # Arrow gives them as bytes or as UUIDs, by its version.
                ids = (
                    UUID(bytes=cell) if isinstance(cell, bytes) else cell for cell in batch[name].to_pylist()
                )
                cells[name] = pd.Series([cell and str(cell) for cell in ids], dtype=object)
            cells = cells.set_axis(range(first, first + len(cells))).rename(columns=clean)
            yield Chunk(path, cells, gap="", typed=True, marks=marks, beside=index)
            first += len(cells)


def parquet_parts(folder: Path) -> list[Path]:
    """Return every part, whatever its suffix. Hive and Impala give theirs none."""

    def refuse(error: OSError) -> None:
        raise error

    parts: list[Path] = []
    others: list[Path] = []
    seen = {folder.resolve()}
    for parent, below, names in os.walk(folder, onerror=refuse, followlinks=True):
        # A link such as `latest` may lead to rows that are read anyway.
        targets = {name: Path(parent, name).resolve() for name in below if Path(parent, name).is_symlink()}
        below[:] = [
            name for name in below if name not in targets or not any(map(targets[name].is_relative_to, seen))
        ]
        seen.update(targets.values())
        for path in (Path(parent, name) for name in names):
            steps = path.relative_to(folder).parts
            hidden = any(step.startswith(("_", ".")) and "=" not in step for step in steps)
            if path.suffix.lower() in PARQUET_SUFFIXES:
                (others if hidden else parts).append(path)
            elif not hidden and path.stat().st_size:
                with open(path, "rb") as stream:
                    (parts if stream.read(4) == b"PAR1" else others).append(path)
    if not parts:
        raise InputError(f"{folder} is a folder with no Parquet files; name files of other kinds one by one")
    if others:
        warn(f"{folder}: left out {listing(sorted(others))}, as hidden or not Parquet")
    # Padding the numbers puts part.10 after part.9.
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
