"""Gather files into one training table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from .base import Chunk, InputError, ReadOptions, Tally, listing, warn
from .cells import count_gaps, read_columns
from .checks import check_values, with_one_spelling, without_ids
from .columns import ColumnChoices, Parts, TableColumns, align, assign_parts, names_among
from .parquet import Piece
from .read import read_chunks, task_of_file
from .typed_formats import completed

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class TrainingTable:
    columns: TableColumns
    categorical: list[str]
    X: pd.DataFrame  # NaN marks the cells to fill in
    y: np.ndarray  # with several labels, a column for each and None where one is missing
    task: np.ndarray | None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    origins: np.ndarray | None = None  # unless it has all the files' records: its own, then their number

    def labels(self) -> np.ndarray | pd.DataFrame:
        """`y` for an estimator, which names the tasks of several labels after a DataFrame's columns."""
        return self.y if self.y.ndim == 1 else pd.DataFrame(self.y, columns=self.columns.labels)


def read_training_table(paths: Sequence[Path], options: ReadOptions, choices: ColumnChoices) -> TrainingTable:
    plan, chunks = TablePlan.of(paths, options, choices)
    frames, files, n_records = plan.usable_rows(chunks)
    rows = pd.concat(frames)
    table = plan.table(rows.reset_index(drop=True), files, list(map(len, frames)))
    return table if len(rows) == n_records else replace(table, origins=np.append(rows.index, n_records))


@dataclass(frozen=True)
class TablePlan:
    """What the first rows and the user's choices decide for all the rows."""

    options: ReadOptions
    choices: ColumnChoices
    parts: Parts
    columns: TableColumns
    first_path: Path
    text_labels: list[str]  # which the file stores as text

    @classmethod
    def of(
        cls, sources: Sequence[Path | Piece], options: ReadOptions, choices: ColumnChoices
    ) -> tuple["TablePlan", Iterator[Chunk]]:
        """With all the chunks, since a pipe cannot be opened again."""
        named = [*choices.labels, choices.task, choices.weight, choices.group, *choices.categorical]
        options = replace(options, names=names_among(named))
        chunks = completed(chunk for chunk in read_chunks(sources, options) if len(chunk.records))
        leading = []
        for first in chunks:
            leading.append(first)
            if len(first.cells):
                break
        else:
            raise InputError(f"{sources[0]} has no rows of data")
        parts = assign_parts(first, choices, options.as_typed)
        as_text = [name for name in parts.labels if first.typed and first.cells[name].dtype.kind not in "iuf"]
        plan = cls(options, choices, parts, _columns(first, parts, choices, options), first.path, as_text)
        return plan, chain(leading, chunks)

    def usable_rows(
        self, chunks: Iterable[Chunk], whole: bool = True
    ) -> tuple[list[pd.DataFrame], list[Path], int]:
        """Return each chunk's rows that `--missing` keeps, its file, and the number of records in all.

        Rows are indexed by their place among those records. The `whole` table must have some.
        """
        columns, parts, missing = self.columns, self.parts, self.choices.missing
        needed = list(dict.fromkeys(chain(*parts)))
        text = parts.categorical + parts.labels + parts.task + parts.group
        fillable = [name for name in parts.features if missing != "drop"]
        optional = {*fillable, *(parts.labels if len(parts.labels) > 1 else ())} - {*parts.group}
        required = [name for name in needed if name not in optional]
        strict, advice = (
            missing == "error",
            " or --missing median, or for a column of categories --categorical",
        )
        dropped, filled = Tally("were dropped"), Tally("had gaps filled in")
        unlabelled = Tally("lack a label, and are left out of that label's task")
        frames, files, n_records = [], [], 0
        for chunk in chunks:
            files.append((chunk := align(chunk, columns, needed)).path)
            if extra := chunk.cells.columns.difference([*columns.names, *chunk.beside], sort=False).tolist():
                warn(f"{chunk.path}: left out {listing(extra)}, which {self.first_path} does not have")
            frame = read_columns(chunk, needed, text, parts.labels + parts.task)
            for name in parts.weight:
                if len(rows := np.flatnonzero(frame[name] < 0)):
                    place = chunk.where(rows[0], name)
                    raise InputError(f"{place} is {frame[name][rows[0]]:g}, but a weight cannot be negative")
            gaps = frame.isna()
            keep = ~count_gaps(chunk, gaps[required], None if strict else dropped)
            count_gaps(chunk, gaps[parts.features] & keep[:, None], None if strict else filled, advice)
            count_gaps(chunk, gaps[parts.labels] & keep[:, None], unlabelled)
            frames.append(frame.set_axis(n_records + chunk.records.get_indexer(chunk.cells.index))[keep])
            n_records += len(chunk.records)
        if whole and not any(map(len, frames)):
            raise InputError(f"every row has a gap, so none is left; the first: {dropped.first}")
        for tally in (dropped, filled, unlabelled):
            tally.report()
        return frames, files, n_records

    def table(self, table: pd.DataFrame, files: list[Path], sizes: list[int]) -> TrainingTable:
        """From usable rows, of which so many in turn are from each of `files`."""
        parts, choices = self.parts, self.choices
        if not self.options.as_typed:
            file_of_row = np.repeat(pd.factorize(np.array(files, object))[0], sizes)
            numbers = table[[name for name in parts.features if name not in parts.categorical]]
            for part, names in (("label", parts.labels), ("task", parts.task), ("column", parts.categorical)):
                for name in names:
                    table[name] = with_one_spelling(table[name], part, file_of_row)
                    check_values(table[name], part, numbers)
            for name in parts.group:  # or one patient could fall on both sides of a split
                table[name] = with_one_spelling(table[name], "group", file_of_row)
        task = table[parts.task[0]] if parts.task else None
        if choices.task_per_file:
            task = pd.Series(np.repeat(_tasks_of_files(files), sizes), name="file")
        X = without_ids(table[parts.features], parts.categorical)
        y = [_as_values(table[name], name in self.text_labels) for name in parts.labels]
        weights = table[parts.weight[0]].to_numpy(float) if parts.weight else None
        return TrainingTable(
            replace(self.columns, features=list(X)),
            parts.categorical,
            X,
            y[0] if len(y) == 1 else np.column_stack(y),
            None if task is None else _as_values(task, keep_text=choices.task_per_file),
            weights if choices.weight or np.any(weights != 1) else None,
            table[parts.group[0]].to_numpy() if parts.group else None,
        )


def _columns(first: Chunk, parts: Parts, choices: ColumnChoices, options: ReadOptions) -> TableColumns:
    used = parts.features + parts.labels + parts.task
    names = [name for name in first.cells if name not in first.beside or name in used]
    flags = {name: getattr(options, name) for name in ("decimal", "skip_rows", "header")}
    flags |= {"na_values": list(options.na_values) or None, "as_typed": options.as_typed or None}
    layout = {name: own for name, own in {**flags, **first.found}.items() if own is not None}
    task = parts.task[0] if parts.task else None
    return TableColumns(names, parts.features, parts.labels, task, choices.task_per_file, first.named, layout)


def _as_values(column: pd.Series, keep_text: bool) -> np.ndarray:
    """Return labels or tasks as whole numbers if that changes the spelling of none, and else as text."""
    cells, present = column.to_numpy(object), column.notna().to_numpy()
    if not keep_text and all(map(_WHOLE_NUMBER.fullmatch, set(cells[present]))):
        cells = np.where(present, cells, "0").astype(np.int64)
    return cells if present.all() else np.where(present, cells, np.array(None))


def _tasks_of_files(files: list[Path]) -> np.ndarray:
    owners: dict[str, Path] = {}
    for path in files:
        if (owner := owners.setdefault(task_of_file(path), path)) != path:
            raise InputError(f"{owner} and {path} would both be the task {task_of_file(path)!r}; rename one")
    return np.array([task_of_file(path) for path in files], dtype=object)
