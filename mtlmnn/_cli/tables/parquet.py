"""Read Parquet files, and folders of them."""

import os
import re
from collections.abc import Iterator
from glob import glob
from itertools import product
from pathlib import Path
from urllib.parse import unquote
from uuid import UUID

import pandas as pd

from ..._data.containers import STORED_INDEX
from ..._utils.arrays import batched_by_size
from ..._utils.text import clean, quote_names
from .base import Chunk, InputError, Source, import_extra, rows_per_chunk, warn

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
# Table formats that keep deleted and outdated rows in their files, by the log that says which those are.
_TRANSACTION_LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json*": "Iceberg",
    "snapshot/snapshot-*": "Paimon",
    "_spark_metadata": "Spark Structured Streaming",
}
# The most cells in one worker's task, unless a single row group has more. It bounds the worker's memory,
# at 64 MB of float64 for each copy, and was chosen by judgement.
_PIECE_CELLS = 8_000_000


def read_parquet(source: Source) -> Iterator[Chunk]:
    """Yield the rows of a file, or of some of its row groups, numbered from the start of the file.

    Subfolders such as `site=A` between the user's folder and the file are columns too. They stay text, where
    Arrow's partition discovery would turn the task 007 into 7.
    """
    path = source.path
    _refuse_transaction_log(path)
    steps = path.parent.relative_to(source.folder or path.parent).parts
    pairs = (map(unquote, step.split("=", 1)) for step in steps if "=" in step)
    partitions = {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}
    parquet = import_extra("pyarrow.parquet", "parquet")
    with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        # pandas records which columns were its index, and which had its category type.
        names, metadata = file.schema_arrow.names, file.schema_arrow.pandas_metadata or {}
        stored = metadata.get("index_columns", [])
        index = [clean(n) for n in names if n in stored or STORED_INDEX.fullmatch(n)]
        pandas_types = {column["field_name"]: column["pandas_type"] for column in metadata.get("columns", [])}
        roles = {"--categorical": [clean(name) for name in names if pandas_types.get(name) == "categorical"]}
        uuid_columns = [column.path for column in file.schema if column.logical_type.type == "UUID"]

        groups = range(file.num_row_groups) if source.groups is None else source.groups
        sizes = [file.metadata.row_group(group).num_rows for group in range(groups.stop)]
        first_row = 1 + sum(sizes[: groups.start])
        batches = file.iter_batches(rows_per_chunk(len(names)), list(groups), use_threads=False)
        for batch in batches if any(sizes[groups.start :]) else [file.schema_arrow.empty_table()]:
            cells = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True).assign(**partitions)
            for name in cells.columns.intersection(uuid_columns):
                # Arrow gives them as bytes or as UUIDs, depending on its version.
                ids = (UUID(bytes=x) if isinstance(x, bytes) else x for x in batch[name].to_pylist())
                cells[name] = pd.Series([cell and str(cell) for cell in ids], dtype=object)
            cells = cells.set_axis(range(first_row, first_row + len(cells))).rename(columns=clean)
            yield Chunk(path, cells, gap="", typed=True, roles=roles, auxiliary=index)
            first_row += len(cells)


def split_parquet_file(source: Source) -> Iterator[Source]:
    """Yield runs of the file's row groups, each as much as a worker should read at a time.

    A file without rows gives one empty run. The paths are absolute, since workers start in other folders.
    """
    metadata = import_extra("pyarrow.parquet", "parquet").read_metadata(source.path)
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    folder, start = source.folder and source.folder.absolute(), 0
    for run in list(batched_by_size(sizes, lambda size: size * metadata.num_columns, _PIECE_CELLS)) or [[]]:
        yield Source(source.path.absolute(), folder, range(start, start + len(run)), sum(run))
        start += len(run)


def find_parquet_files(folder: Path) -> list[Path]:
    """Return the Parquet files below `folder` in number order, and warn of other files.

    `pyarrow.dataset` would skip a broken link, or a partition such as `_site=1`, in silence, and never
    returns from a folder with two links that loop. A file needs no suffix, since Hive and Impala write none.
    """

    def refuse(error: OSError) -> None:
        raise error

    files, left_out, seen = list[Path](), list[Path](), {folder.resolve()}
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        subfolders.sort()
        # A link such as `latest` may lead to files that are read anyway.
        for link in [Path(parent, name) for name in subfolders if Path(parent, name).is_symlink()]:
            if any(map(link.resolve().is_relative_to, seen)):
                subfolders.remove(link.name)
            seen.add(link.resolve())
        for path in (Path(parent, name) for name in names):
            is_hidden = any(step[0] in "_." and "=" not in step for step in path.relative_to(folder).parts)
            if path.suffix.lower() in PARQUET_SUFFIXES:
                (left_out if is_hidden else files).append(path)
            elif not is_hidden and path.stat().st_size:
                with open(path, "rb") as stream:
                    (files if stream.read(4) == b"PAR1" else left_out).append(path)
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files; name files of other kinds one by one")
    if left_out:
        warn(f"{folder}: left out {quote_names(sorted(left_out))}, as hidden or not Parquet")
    # Padding the numbers puts part.10 after part.9.
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def _refuse_transaction_log(path: Path) -> None:
    """Raise if the file belongs to a table whose log must be consulted to know which rows are current."""
    for folder, (log, kind) in product(path.resolve().parents, _TRANSACTION_LOGS.items()):
        if glob(log, root_dir=folder):
            raise InputError(
                f"{folder} is a table of {kind}, whose files also hold deleted and outdated rows; "
                "export its current rows as plain Parquet, to a folder outside it"
            )
