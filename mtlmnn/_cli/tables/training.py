"""Gather files into one training table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from ..._data.containers import as_table
from ..._data.dataset import are_amounts
from ..._data.encoder import Encoder
from ..._pipeline import TableColumns
from ..._utils.text import quote_names
from .base import Chunk, InputError, ReadOptions, Source, Tally, warn
from .cells import count_gaps, read_columns, refuse_stray_cells
from .checks import check_values, drop_useless, unify_spellings
from .columns import align, assign_roles, pick_names
from .read import name_task_after, read_chunks
from .typed_formats import complete_sparse_chunks

# A whole number that fits in 64 bits, spelt as Python would spell it.
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class TrainingTable:
    """The usable rows of the user's files. `task`, `weights` and `groups` have shape (n_rows,)."""

    columns: TableColumns
    categorical: list[str]
    X: pd.DataFrame  # not yet encoded
    y: np.ndarray  # (n_rows,), or with several labels (n_rows, n_labels), with None where one is missing
    task: np.ndarray | None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    # Each row's position among the files' records, followed by the number of records, so that `explain` can
    # cite rows as the user counts them. None if every record is a row.
    origins: np.ndarray | None = None
    sampling_weights: np.ndarray | None = None  # if the rows are a sample, those of `sample_partitions`

    def encode(self, fitted_on: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return all rows as finite numbers, under the encoder of the rows that a mask marks."""
        names, categorical = list(self.X), np.flatnonzero(self.X.columns.isin(self.categorical)).tolist()
        encoder, _ = Encoder.fit_transform(as_table(self.X[fitted_on]), names, categorical)
        return encoder.transform(as_table(self.X))

    @property
    def fit_keywords(self) -> dict[str, np.ndarray | None]:
        """The arguments of an estimator's `fit`, after X and y."""
        return {"task": self.task, "sample_weight": self.weights, "groups": self.groups}

    @property
    def has_amounts(self) -> bool:
        """Whether `y` is a `--target`. Labels are whole numbers or text."""
        return self.y.dtype.kind == "f"

    @property
    def classes(self) -> np.ndarray:
        """`y`, with all amounts as one class."""
        return np.zeros(len(self.y), int) if self.has_amounts else self.y

    @property
    def named_y(self) -> np.ndarray | pd.DataFrame:
        """`y` for an estimator, which names the tasks of several labels after a DataFrame's columns."""
        return self.y if self.y.ndim == 1 else pd.DataFrame(self.y, columns=self.columns.labels)


def read_training_table(sources: Sequence[Source], options: ReadOptions) -> TrainingTable:
    """Read all the sources, in this process, and return them as one checked table."""
    builder, chunks = start_reading(sources, options)
    frames, files, n_records = builder.extract_rows(chunks)
    rows = pd.concat(frames)
    table = builder.build(rows.reset_index(drop=True), files, list(map(len, frames)))
    return table if len(rows) == n_records else replace(table, origins=np.append(rows.index, n_records))


def start_reading(sources: Sequence[Source], options: ReadOptions) -> tuple["TableBuilder", Iterator[Chunk]]:
    """Read up to the first row of data, and return a builder for the table and an iterator of its chunks.

    The iterator starts with the chunks that have been read already, since a pipe cannot be opened again.
    """
    named = [*options.label, options.target, options.task, options.sample_weight, options.group]
    options = replace(options, known_names=pick_names([*named, *options.categorical]))
    chunks = complete_sparse_chunks(chunk for chunk in read_chunks(sources, options) if len(chunk.records))
    leading = []
    for chunk in chunks:
        leading.append(chunk)
        if len(chunk.cells):
            return TableBuilder(chunk, options), chain(leading, chunks)
    raise InputError(f"{sources[0].folder or sources[0].path} has no rows of data")


class TableBuilder:
    """Applies to all rows what the `first` chunk and the user's flags decide about the columns.

    It works in two steps, so that a cluster's workers can take the first: `extract_rows` needs only some of
    the chunks, while `build` needs all the rows. It holds no rows itself, so it is cheap to send.
    """

    def __init__(self, first: Chunk, options: ReadOptions) -> None:
        self.options, self.first_path = options, first.path
        self.roles = roles = assign_roles(first, options)
        self.class_columns = [] if options.target else roles.labels
        # Labels that the format declares to be text stay text, even if they are all digits.
        self.text_labels = [n for n in roles.labels if first.typed and first.cells[n].dtype.kind not in "iuf"]
        used = roles.features + roles.labels + roles.task
        names = [name for name in first.cells if name not in first.auxiliary or name in used]
        flags = {name: getattr(options, name) for name in ("decimal", "skip_rows", "header")}
        flags |= {"na_values": list(options.na_values) or None, "as_typed": options.as_typed or None}
        layout = {name: value for name, value in {**flags, **first.layout}.items() if value is not None}
        task = roles.task[0] if roles.task else None
        self.columns = TableColumns(
            names, roles.features, roles.labels, task, options.task_per_file, first.named, layout
        )

    def extract_rows(
        self, chunks: Iterable[Chunk], allow_empty: bool = False
    ) -> tuple[list[pd.DataFrame], list[Path], int]:
        """Convert the columns that have a role, and apply `--missing`.

        Returns a frame of the remaining rows for each chunk, the file of each chunk, and the number of
        records in all. The frames are indexed by their rows' positions among those records.
        """
        roles, missing = self.roles, self.options.missing
        is_strict = missing in (None, "error")
        needed = list(dict.fromkeys(chain(*roles)))
        text = roles.categorical + self.class_columns + roles.task + roles.group
        # A gap in a required column costs the row. A feature may have gaps, and one of several labels can
        # be left out of its task alone.
        optional = set(roles.labels if len(roles.labels) > 1 else ())
        optional.update(roles.features if missing != "drop" else ())
        required = [name for name in needed if name not in optional or name in roles.group]
        dropped, filled = Tally("were dropped"), Tally("have gaps, and are used with them")
        unlabelled = Tally("lack a label, and are left out of that label's task")
        advice = " or --missing median, or for a column of categories --categorical"
        frames, files, n_records, known_names = [], [], 0, set(self.columns.names)
        for chunk in chunks:
            chunk = align(chunk, self.columns, needed)
            if extra := [name for name in chunk.positional if name not in known_names]:
                warn(f"{chunk.path}: left out {quote_names(extra)}, which {self.first_path} does not have")
            frame = read_columns(chunk, needed, text, roles.stored, roles.labels + roles.task)
            for name in roles.weight:
                if len(negative := np.flatnonzero(frame[name] < 0)):
                    place, weight = chunk.locate(negative[0], name), frame[name][negative[0]]
                    raise InputError(f"{place} is {weight:g}, but a weight cannot be negative")
            gaps = frame.isna()
            keep = ~count_gaps(chunk, gaps[required], None if is_strict else dropped)
            if missing is None:
                refuse_stray_cells(chunk, gaps[roles.features], advice)
            count_gaps(chunk, gaps[roles.features] & keep[:, None], None if missing == "error" else filled)
            count_gaps(chunk, gaps[roles.labels] & keep[:, None], unlabelled)
            frames.append(frame.set_axis(n_records + chunk.records.get_indexer(chunk.cells.index))[keep])
            files.append(chunk.path)
            n_records += len(chunk.records)
        if not (allow_empty or any(map(len, frames))):
            raise InputError(f"every row has a gap, so none is left; the first: {dropped.first}")
        for tally in (dropped, filled, unlabelled):
            tally.report()
        return frames, files, n_records

    def build(self, rows: pd.DataFrame, files: list[Path], sizes: list[int]) -> TrainingTable:
        """Check the extracted rows as a whole, and return the table. It has `sizes[i]` rows of `files[i]`."""
        roles, options = self.roles, self.options
        if not options.as_typed:
            file_of_row = np.repeat(pd.factorize(np.array(files, object))[0], sizes)
            numbers = rows[[name for name in roles.features if name not in roles.categorical + roles.stored]]
            by_role = {"label": self.class_columns, "task": roles.task, "column": roles.categorical}
            for role, names in by_role.items():
                for name in names:
                    rows[name] = unify_spellings(rows[name], role, file_of_row)
                    check_values(rows[name], role, numbers)
            for name in roles.group:  # or one patient could fall on both sides of a split
                rows[name] = unify_spellings(rows[name], "group", file_of_row)
        task = as_names(rows[roles.task[0]]) if roles.task else None
        if options.task_per_file:
            task = np.repeat(_name_tasks_after(files), sizes)
        X = drop_useless(rows[roles.features], roles.categorical, options.as_typed)
        labels = [self._read_label(rows[name]) for name in roles.labels]
        y = labels[0] if len(labels) == 1 else np.column_stack(labels)
        weights = rows[roles.weight[0]].to_numpy(float) if roles.weight else None
        if not options.sample_weight and np.all(weights == 1):  # as in an ARFF file that gives no weights
            weights = None
        groups = rows[roles.group[0]].to_numpy() if roles.group else None
        columns = replace(self.columns, features=list(X))
        categorical = [name for name in roles.categorical if name in X]
        return TrainingTable(columns, categorical, X, y, task, weights, groups)

    def _read_label(self, cells: pd.Series) -> np.ndarray:
        """Return a target as floats, or a label as names. One that is plainly amounts needs `--as-typed`."""
        if self.options.target:
            return cells.to_numpy(float)
        counts = cells.value_counts()
        numbers = pd.to_numeric(counts.index.str.replace(",", "."), errors="coerce").to_numpy(float)
        order = numbers.argsort()
        is_amount = bool(np.isfinite(numbers).all()) and are_amounts(numbers[order], counts.to_numpy()[order])
        if is_amount and not self.options.as_typed:
            found = f"label {cells.name!r} holds amounts, with {len(counts):,} different numbers"
            raise InputError(f"{found}; use --target to predict those, or --as-typed if they are classes")
        return as_names(cells, keep_text=is_amount or cells.name in self.text_labels)


def as_names(column: pd.Series, keep_text: bool = False) -> np.ndarray:
    """Return labels or tasks as whole numbers if that changes the spelling of none, and else as text."""
    cells, present = column.to_numpy(object), column.notna().to_numpy()
    if not keep_text and all(map(_WHOLE_NUMBER.fullmatch, set(cells[present]))):
        cells = np.where(present, cells, "0").astype(np.int64)
    return cells if present.all() else np.where(present, cells, np.array(None))


def _name_tasks_after(files: list[Path]) -> np.ndarray:
    """Return each file's task under `--task-per-file`. Two different files must not give the same task."""
    tasks, file_of_task = list(map(name_task_after, files)), dict[str, Path]()
    for path, task in zip(files, tasks, strict=True):
        if file_of_task.setdefault(task, path) != path:
            raise InputError(f"{file_of_task[task]} and {path} would both be the task {task!r}; rename one")
    return np.array(tasks, dtype=object)
