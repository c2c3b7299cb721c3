"""Stream new rows, the queries, in the form that a saved model expects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._data.values import object_array
from ..._pipeline import TableColumns, TableModel
from ..._utils.text import ValueIndex, as_text, clean, quote_names
from .base import Chunk, InputError, ReadOptions, Source, Tally, warn
from .cells import count_gaps, read_columns, read_texts, refuse_stray_cells
from .checks import refuse_near_matches
from .columns import align, choose_columns, pick_names
from .read import name_task_after, read_chunks

_TASK_FLAGS = "use --task, --task-name or --task-per-file"


class QueryChunk(NamedTuple):
    """One chunk of records, of which the usable ones are rows for the model."""

    kept: pd.DataFrame  # the columns of `--keep`, with a row for every record
    usable: np.ndarray  # (n_records,): the mask of the records that X and task hold
    X: pd.DataFrame  # the features under their training names, not yet encoded
    task: np.ndarray | None  # (len(X),)
    chunk: Chunk  # in which the index of X has its rows' positions


class QueryReader:
    """Reads files for one model, with what the model remembers of its training table.

    `needs_task` is false where a call takes no task, as `predict` does after a fit with several labels.
    Rows that the model is `to_learn` may bring new tasks and categories.
    """

    def __init__(
        self, model: TableModel, options: ReadOptions, needs_task: bool, to_learn: bool = False
    ) -> None:
        self.model, self.needs_task, self.to_learn = model, needs_task, to_learn
        encoder = model.encoder
        can_fill = encoder.fills is not None
        self.missing = options.missing or (None if can_fill else "error")
        if self.missing == "median" and not can_fill:
            raise InputError("the model cannot take gaps; fit it again, or use --missing drop")
        self.columns = columns = model.columns or model.infer_columns()
        # The encoder of a model without names knows its columns by their positions.
        names = columns.features if model.preparation is None else encoder.names
        self.categories = {
            names[at]: list(filter(None, own.levels)) for at, own in encoder.categories.items()
        }
        self.stored = [names[at] for at in encoder.typed if at not in encoder.categories]
        self.known_tasks = list(map(as_text, model.tasks))
        self.flagged = [options.task, *options.keep, *options.label, options.sample_weight]
        self.flagged_names = pick_names(self.flagged)
        self.options = replace(
            options,
            na_values=[*options.na_values, *columns.layout.get("na_values", ())],
            as_typed=options.as_typed or "as_typed" in columns.layout,
            known_names=self.flagged_names.union(columns.features if columns.named else ()),
            known_values=frozenset(self.known_tasks).union(*self.categories.values()) - set(columns.names),
            exact=to_learn,
            remembered=columns.layout,
        )
        self.outcome_of_gaps = "they are left out" if to_learn else "their results are empty"
        self.emptied = (
            None if self.missing in (None, "error") else Tally(f"have gaps, so {self.outcome_of_gaps}")
        )
        self.columns_with_new_categories: set[str] = set()

    def read(self, sources: Sequence[Source]) -> Iterator[QueryChunk]:
        """Yield the queries of each chunk in turn, and at the end warn of the rows that had gaps."""
        options, fills = self.options, self.missing in (None, "median")
        filled, void = (
            Tally("have gaps, and are used with them"),
            Tally(f"hold no data, so {self.outcome_of_gaps}"),
        )
        task_is_flagged = options.task or options.task_name or options.task_per_file
        # `in_file` names the model's columns as the file does. The two differ only for a model without names.
        in_file = self.columns
        for chunk in read_chunks(sources, options):
            if not (self.model.columns or self.columns.named):
                in_file = self._assign_unnamed_columns(chunk, in_file)
            needed = [*in_file.features, *(self.flagged_names if chunk.sparse else ())]
            if in_file.task and self.needs_task and not task_is_flagged:
                needed.append(in_file.task)
            chunk = align(chunk, in_file, needed, f"; to give the task, {_TASK_FLAGS}")
            name_in_file = dict(zip(self.columns.features, in_file.features, strict=True))
            categories = {name_in_file[name]: known for name, known in self.categories.items()}
            X = read_columns(chunk, in_file.features, categories, [name_in_file[n] for n in self.stored])
            if self.missing is None:
                refuse_stray_cells(chunk, X.isna(), " or --missing median")
            has_gaps = count_gaps(chunk, X.isna(), filled if fills else self.emptied)
            usable, task = ~has_gaps | fills, None
            if self.needs_task:
                task = self._read_tasks(chunk, in_file)
                usable &= pd.notna(task)
            for name, known in categories.items():
                self._check_categories(chunk, X[name], known)
            if chunk.void is not None:
                void.add(len(chunk.void), f"{chunk.path}, row {chunk.void.index[0]}")
            X = (X if usable.all() else X[usable]).set_axis(self.columns.features, axis=1)
            answered = chunk.records.isin(chunk.cells.index[usable])
            yield QueryChunk(
                self._read_kept(chunk), answered, X, None if task is None else task[usable], chunk
            )
        for tally in filter(None, (filled, self.emptied, void)):
            tally.report()

    def _read_kept(self, chunk: Chunk) -> pd.DataFrame:
        """Return the columns of `--keep` as they were typed, with a row for every record, indexed from 0."""
        names = choose_columns(chunk, self.options.keep, "--keep")
        kept = pd.DataFrame({name: chunk.take_as_typed(name) for name in names}, chunk.cells.index)
        if chunk.void is not None:
            kept = pd.concat([kept, chunk.void.set_axis(chunk.cells.columns, axis=1)[names]]).sort_index()
        return kept.reset_index(drop=True)

    def _check_categories(self, chunk: Chunk, column: pd.Series, known: list[str]) -> None:
        """Refuse a slip for a known category, and warn of the first truly new one in each column."""
        if not (is_new := (ValueIndex(known).find(column.to_numpy()) < 0) & column.notna()).any():
            return
        if not self.options.as_typed:
            refuse_near_matches(chunk.path, f"column {column.name!r}", column[is_new].unique(), known)
        if not self.to_learn and column.name not in self.columns_with_new_categories:
            self.columns_with_new_categories.add(column.name)
            row = int(is_new.argmax())
            warn(f"{chunk.locate(row, column.name)}: {column[row]!r} is a new category, so it matches none")

    def _assign_unnamed_columns(self, chunk: Chunk, previous: TableColumns) -> TableColumns:
        """Return which of the chunk's columns stand for those of a model that was fitted on a bare array.

        They are all of its columns in order, or else those that `--task` and `--keep` leave. `previous` is
        the result for the chunk before, or the model's columns if there was none.
        """
        columns, names = self.columns, chunk.positional
        flagged = choose_columns(chunk, self.flagged, "--keep or --task")
        rest = [name for name in names if name not in [*flagged, *chunk.roles.get("--ignore", ())]]
        if chunk.sparse:
            # LIBSVM counts from 1, but scikit-learn writes it from 0. The first chunk decides which this is.
            first = 0 if "f0" in (names if previous is columns else previous.names) else 1
            expected = [f"f{first + at}" for at in range(len(columns.names))]
            names = rest = list(dict.fromkeys([*expected, *(name for name in rest if name.startswith("f"))]))
        for candidates, task in ((names, columns.task), (rest, columns.task), (rest, None)):
            if len(candidates) == len(columns.features) + bool(task):
                task = task and candidates[columns.names.index(task)]
                return TableColumns(names, [n for n in candidates if n != task], [], task, named=chunk.named)
        raise InputError(
            f"the model was fitted on {len(columns.names)} columns without names, but {chunk.path} has "
            f"{len(rest)}; name any others after --keep"
        )

    def _read_tasks(self, chunk: Chunk, in_file: TableColumns) -> np.ndarray:
        """Return each row's task as the model spells it, or None where it has none, with shape (n_rows,)."""
        options, model, known, column = self.options, self.model, self.known_tasks, None
        # `cells` gets a task for each row if they come from a column, and else one for all.
        if options.task_name:
            cells = object_array([clean(options.task_name)])
        elif options.task_per_file or (in_file.task_per_file and not options.task):
            cells = object_array([name_task_after(chunk.path)])
        elif column := next(iter(choose_columns(chunk, [options.task], "--task", single=True)), in_file.task):
            cells = read_texts(chunk, column, chunk.na_words - set(known))
            count_gaps(chunk, pd.DataFrame({column: pd.isna(cells)}), self.emptied)
        elif len(known) == 1:
            cells = object_array(known)
        else:
            advice = "use --task-name" if model.has_several_labels else _TASK_FLAGS
            raise InputError(f"the model has the tasks {quote_names(known)}; {advice}")

        positions = ValueIndex(known).find(cells)
        is_new = (positions < 0) & pd.notna(cells)
        takes_new = self.to_learn or getattr(model.estimator, "unseen_task", "error") == "shared"
        if is_new.any() and not takes_new:
            row = int(is_new.argmax())
            origin = "--task-name" if options.task_name else chunk.path
            place = chunk.locate(row, column) if column else origin
            advice = "" if column or options.task_name else "use --task-name, or "
            raise InputError(
                f"{place}: the model has no task {cells[row]!r}, only {quote_names(known)}; "
                f"{advice}use --unseen-task shared for new tasks"
            )
        if is_new.any() and not options.as_typed:
            refuse_near_matches(chunk.path, "the task", set(cells[is_new]), known)
        tasks = model.estimator.tasks_[positions]
        if (positions < 0).any():  # only objects can hold new tasks and gaps beside the known tasks
            tasks = np.where(positions < 0, cells, object_array(model.tasks)[positions])
        return np.broadcast_to(tasks, len(chunk.cells))
