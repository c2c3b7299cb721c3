"""The one encoder, which turns the feature columns of a user's X into a finite matrix.

The *encoded columns* are, in this order: the numbers, the dates and durations, a flag for each column that
had gaps, and the bundles of `column_types`. So a matrix of finite numbers passes through as it is.
"""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import Array
from .._utils.text import quote_names
from .column_types import COLUMN_TYPES, Categories, Times, infer_kind
from .containers import Table, as_floats, as_table, is_finite, require_finite

# The medians that fill gaps come from at most this many cells, or 64 rows. A limit on cost.
_SAMPLE_CELLS = 1 << 16


@dataclass(frozen=True)
class Encoder:
    """A fitted encoder. It knows the feature columns by their positions, which leave out any task column.

    In the methods, X is a `Table` or a 2-D array of those columns. The *scalars* are the numbers followed by
    the dates and durations.
    """

    names: Sequence[Any]  # of the feature columns, for messages
    typed: dict[int, Any] = field(default_factory=dict)  # the `COLUMN_TYPES` of those that are no numbers
    fills: Array | None = None  # (n_scalars,) what each one's gaps are read as. With None, gaps are refused.
    flagged: Array = field(default_factory=lambda: np.empty(0, np.intp))  # the scalars that have a flag

    @classmethod
    def fit_transform(
        cls, X: Any, names: Sequence[Any], categorical: Collection[int] = ()
    ) -> tuple["Encoder", Array]:
        """Return the encoder for X and the encoded rows. `categorical` has the positions of further ones."""
        typed = {}
        if (table := _as_cells(X, bool(categorical))) is not None:
            X = table
            for at, kind in enumerate(table.declared_kinds()):
                kind = "category" if at in categorical else kind or infer_kind(table.column(at), names[at])
                if kind != "number":
                    with _reading(names[at], kind):
                        typed[at] = COLUMN_TYPES[kind].fit(table.column(at), kind)
        unfilled = cls(names, typed)
        for name in (names[at] for at, column in unfilled.categories.items() if column.is_void):
            warnings.warn(f"No value of column {name!r} occurs twice, so it teaches nothing.", stacklevel=2)
        scalars = cls._read_scalars(unfilled, X)
        is_complete = is_finite(scalars)
        flagged = unfilled.flagged if is_complete else np.flatnonzero(np.isnan(scalars).any(axis=0))
        encoder = cls(names, typed, _medians(scalars, flagged), flagged)
        return encoder, cls._join(encoder, X, scalars, is_complete)

    def transform(self, X: Any) -> Array:
        """Return the encoded rows, of shape (n_rows, width). Finite floats are not copied."""
        if self.fills is not None:
            X = _as_cells(X, bool(self.typed)) or X
        scalars = self._read_scalars(X)
        return self._join(X, scalars, is_finite(scalars))

    def extended(self, X: Any) -> "Encoder":
        """Return an encoder that also knows the new categories in X, and encodes all else as before."""
        grown = {at: own.extended(_as_cells(X, True).column(at)) for at, own in self.categories.items()}
        return replace(self, typed=self.typed | grown)

    def require_matches(self, X: Any, are_new_tasks: bool) -> None:
        """Raise a ValueError if a column of categories has none that is known, which suggests a slip.

        New tasks may have categories of their own, as a new hospital has its wards, and so only draw a
        warning.
        """
        for at, categories in self.categories.items():
            if unmatched := categories.unmatched(_as_cells(X, True).column(at)):
                found = (
                    f"No value of column {self.names[at]!r} is a category that the model knows. It has "
                    f"{quote_names(unmatched, 5)}, where the fit had {quote_names(categories.levels, 5)}."
                )
                if not are_new_tasks:
                    raise ValueError(f"{found} Spell them alike, or if they are all new, make them None.")
                warnings.warn(f"{found} The column plays no part in these answers.", stacklevel=2)

    @cached_property
    def _times(self) -> dict[int, Times]:
        return {at: column for at, column in self.typed.items() if isinstance(column, Times)}

    @cached_property
    def bundles(self) -> dict[int, Any]:
        """The columns of categories and of vectors."""
        return {at: column for at, column in self.typed.items() if at not in self._times}

    @cached_property
    def categories(self) -> dict[int, Categories]:
        """The columns of categories."""
        return {at: bundle for at, bundle in self.bundles.items() if isinstance(bundle, Categories)}

    @cached_property
    def _numbers(self) -> list[int]:
        return [at for at in range(len(self.names)) if at not in self.typed]

    @cached_property
    def _scalars(self) -> Array:
        return np.array(self._numbers + list(self._times), np.intp)

    @property
    def is_plain(self) -> bool:
        """Whether the encoded columns are just those of X."""
        return not (self.typed or len(self.flagged))

    @cached_property
    def sources(self) -> Array:
        """The position of the feature column that each encoded column comes from, in shape (width,)."""
        bundled = (np.full(len(bundle.suffixes), at) for at, bundle in self.bundles.items())
        return np.concatenate([self._scalars, self._scalars[self.flagged], *bundled])

    @property
    def bundle_widths(self) -> Array | None:
        """The widths of the bundles that end the encoded columns, or None. Each flag counts as one."""
        widths = [1] * len(self.flagged) + [len(bundle.suffixes) for bundle in self.bundles.values()]
        return np.array(widths) if widths else None

    @property
    def encoded_names(self) -> Sequence[Any]:
        """Names for the encoded columns, such as "mass", "mass is missing", "coat=dark" and "image[0]"."""
        if self.is_plain:
            return self.names
        names = [self.names[at] for at in self._scalars]
        names += [f"{names[scalar]} is missing" for scalar in self.flagged]
        return names + [f"{self.names[at]}{end}" for at, own in self.bundles.items() for end in own.suffixes]

    def sum_by_column(self, values: Array) -> Array:
        """Add up values of shape (n, width) over each feature column's encoded ones, to (n, n_columns)."""
        if self.is_plain:
            return values
        totals = np.zeros((len(self.names), len(values)))
        np.add.at(totals, self.sources, values.T)
        return totals.T

    def decode(self, rows: Array) -> Array:
        """Return the cells that encoded rows, or means of those, stand for, in shape (n_rows, n_columns).

        They are objects if there are any but numbers. A gap is NaN, NaT or None.
        """
        if self.is_plain:
            return rows
        cells = np.empty((len(rows), len(self.names)), object if self.typed else np.float64)
        for at, values in self._by_column(rows):
            cells[:, at] = self.typed[at].decode(values) if at in self.typed else values
        return cells

    def refitted(self, rows: Array) -> tuple["Encoder", Array]:
        """Return `fit_transform` of the cells that these encoded rows came from."""
        if self.is_plain:
            return self.fit_transform(rows, self.names)
        columns = self._by_column(rows)
        cells = {at: self.typed[at].restore(values) if at in self.typed else values for at, values in columns}
        table = as_table(pd.DataFrame(cells).sort_index(axis=1))
        return self.fit_transform(table, self.names, self.categories)

    def _by_column(self, rows: Array) -> Iterator[tuple[int, Array]]:
        """Yield each feature column's position and its part of the encoded rows, with NaN for a gap."""
        n_scalars = len(self._scalars)
        scalars, flags = rows[:, :n_scalars].copy(), rows[:, n_scalars : n_scalars + len(self.flagged)]
        scalars[:, self.flagged] += np.where(flags > 0.5, np.nan, 0)
        yield from zip(self._scalars.tolist(), scalars.T, strict=True)
        yield from ((at, rows[:, self.sources == at]) for at in self.bundles)

    def _read_scalars(self, X: Any) -> Array:
        """Return the scalars with NaN for their gaps, in shape (n_rows, n_scalars)."""
        if not self.typed:
            return as_floats(X)
        if not (n_rows := X.n_rows):
            raise ValueError("X has no rows.")
        parts = [as_floats(X.columns(self._numbers)) if self._numbers else np.empty((n_rows, 0), np.float32)]
        return np.hstack([*parts, *(self._encode(X, at) for at in self._times)])

    def _encode(self, X: Table, at: int) -> Array:
        """Return what the typed column at this position becomes."""
        column, values = self.typed[at], X.column(at)
        # MAPIE asks about a bare row of zeros, to learn whether a model is fitted.
        if values.dtype.kind == "f" and np.array_equal(values, [0]) and at not in self.categories:
            values = np.array([None])
        with _reading(self.names[at], column.kind):
            return column.encode(values)

    def _join(self, X: Any, scalars: Array, is_complete: bool) -> Array:
        """Return the encoded rows, given their scalars and whether those are known to be finite."""
        if is_complete and self.is_plain:
            return scalars
        is_gap = np.isnan(scalars)
        parts = [scalars, is_gap[:, self.flagged], *(self._encode(X, at) for at in self.bundles)]
        rows = np.hstack(parts)
        if self.fills is not None:
            np.copyto(rows[:, : len(self.fills)], self.fills, where=is_gap)
        if not is_finite(rows):
            require_finite(rows, "X", [self.names[at] for at in self.sources])
        return rows

    def to_state(self) -> dict[str, Any]:
        """Return the plain values of a model file."""
        columns = [{"position": at, **asdict(column)} for at, column in self.typed.items()]
        return {"names": list(self.names), "columns": columns, "fills": self.fills, "flagged": self.flagged}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Encoder":
        """Return the encoder that `to_state` has described."""
        typed = {}
        for fields in map(dict, state["columns"]):
            position = fields.pop("position")
            typed[position] = COLUMN_TYPES[fields["kind"]](**fields)
        return cls(state["names"], typed, state["fills"], state["flagged"])


def _as_cells(X: Any, is_needed: bool) -> Any:
    """Return X as a `Table` if it is one, if one `is_needed`, or if it holds text. Otherwise return None."""
    if isinstance(X, Table):
        return X
    if not is_needed and X.dtype.kind in "OUS":
        try:
            X.astype(np.float64)
        except (TypeError, ValueError):
            is_needed = True
    return as_table(pd.DataFrame(X)) if is_needed or X.dtype.kind in "mM" else None


def _medians(scalars: Array, flagged: Array) -> Array:
    """Return each column's median, or 0 if it has no value. Only the `flagged` columns have gaps."""
    n_rows, width = scalars.shape
    step = max(1, min(n_rows * width // _SAMPLE_CELLS, n_rows // 64))
    sample = np.sort(scalars[::step], axis=0)
    medians = sample[len(sample) // 2].astype(np.float64)
    for column in flagged:
        present = scalars[~np.isnan(scalars[:, column]), column]
        medians[column] = np.median(present) if len(present) else 0
    return medians


@contextmanager
def _reading(name: Any, kind: str) -> Iterator[None]:
    """Name the column in any error, which the libraries do not. pandas goes on to advise its own callers."""
    try:
        yield
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0].partition(". You might")[0]
        raise ValueError(f"Column {name!r} cannot be read as {kind} values: {cause}.") from None
