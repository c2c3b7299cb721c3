"""Gather files into one training table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from .columns import TableColumns, align, names_among
from .features import count_gaps, read_columns
from .libsvm import completed
from .parquet import Piece
from .parts import ColumnChoices, Parts, assign_parts
from .read import read_chunks, task_of_file
from .suspicions import check_features, check_values
from .table import UTF8, Chunk, InputError, ReadOptions, Tally, listing, warn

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
    origins: np.ndarray | None = None  # if it is a sample: its rows among all usable ones, then their number

    def labels(self) -> np.ndarray | pd.DataFrame:
        """`y` for an estimator, which names the tasks of several labels after a DataFrame's columns."""
        return self.y if self.y.ndim == 1 else pd.DataFrame(self.y, columns=self.columns.labels)


def read_training_table(paths: Sequence[Path], options: ReadOptions, choices: ColumnChoices) -> TrainingTable:
    plan, chunks = TablePlan.of(paths, options, choices)
    frames, files = plan.usable_rows(chunks)
    return plan.table(pd.concat(frames, ignore_index=True), files, list(map(len, frames)))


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
        chunks = completed(chunk for chunk in read_chunks(sources, options) if len(chunk.cells))
        if (first := next(chunks, None)) is None:
            raise InputError(f"{sources[0]} has no rows of data")
        parts = assign_parts(first, choices)
        as_text = [name for name in parts.labels if first.typed and first.cells[name].dtype.kind not in "iuf"]
        plan = cls(options, choices, parts, _columns(first, parts, choices, options), first.path, as_text)
        return plan, chain([first], chunks)

    def usable_rows(
        self, chunks: Iterable[Chunk], whole: bool = True
    ) -> tuple[list[pd.DataFrame], list[Path]]:
        """Return each chunk's rows that `--missing` keeps, and its file. The `whole` table must have some."""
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
        frames, files = [], []
        for chunk in chunks:
            files.append((chunk := align(chunk, columns, needed)).path)
            if extra := chunk.cells.columns.difference([*columns.names, *chunk.beside], sort=False).tolist():
                warn(f"{chunk.path}: left out {listing(extra)}, which {self.first_path} does not have")
            frame = read_columns(chunk, needed, text)
            for name in parts.weight:
                if len(rows := np.flatnonzero(frame[name] < 0)):
                    place = chunk.where(rows[0], name)
                    raise InputError(f"{place} is {frame[name][rows[0]]:g}, but a weight cannot be negative")
            gaps = frame.isna()
            keep = ~count_gaps(chunk, gaps[required], None if strict else dropped)
            count_gaps(chunk, gaps[parts.features] & keep[:, None], None if strict else filled, advice)
            count_gaps(chunk, gaps[parts.labels] & keep[:, None], unlabelled)
            frames.append(frame[keep])
        if whole and not any(map(len, frames)):
            raise InputError(f"every row has a gap, so none is left; the first: {dropped.first}")
        for tally in (dropped, filled, unlabelled):
            tally.report()
        return frames, files

    def table(self, table: pd.DataFrame, files: list[Path], sizes: list[int]) -> TrainingTable:
        """From usable rows, of which so many in turn are from each of `files`."""
        parts, choices = self.parts, self.choices
        task = table[parts.task[0]] if parts.task else None
        if choices.task_per_file:
            task = pd.Series(np.repeat(_tasks_of_files(files), sizes), name="file")
        check_features(table[parts.features], parts.categorical)
        for part, own in (
            ("label", table[parts.labels]),
            ("column", table[parts.categorical]),
            ("task", task),
        ):
            for _, cells in pd.DataFrame(own).items():
                check_values(part, cells, gaps_expected=choices.missing != "error")
        y = [_as_values(table[name], name in self.text_labels) for name in parts.labels]
        weights = table[parts.weight[0]].to_numpy(float) if parts.weight else None
        return TrainingTable(
            self.columns,
            parts.categorical,
            table[parts.features],
            y[0] if len(y) == 1 else np.column_stack(y),
            None if task is None else _as_values(task, keep_text=choices.task_per_file),
            weights if choices.weight or np.any(weights != 1) else None,
            table[parts.group[0]].to_numpy() if parts.group else None,
        )


def _columns(first: Chunk, parts: Parts, choices: ColumnChoices, options: ReadOptions) -> TableColumns:
    used = parts.features + parts.labels + parts.task
    names = [name for name in first.cells if name not in first.beside or name in used]
    flags = {name: getattr(options, name) for name in ("decimal", "skip_rows", "header", "encoding")}
    layout = {name: own for name, own in {**flags, **first.found}.items() if own not in (None, UTF8)}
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
