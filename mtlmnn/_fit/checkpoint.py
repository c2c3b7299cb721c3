"""A fit's progress in a file, for another process to go on from. docs/file-formats.md gives the format."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from .._data.copies import digest, row_checksums
from .._data.dataset import Dataset
from .._solver.solver import Snapshot
from .._splits.splitter import Split
from .._utils.archive import ArchiveError, read_archive, write_archive
from .._utils.arrays import Array
from .._utils.files import StrPath, remove, require_writable
from .config import FitConfig

_KIND = "mtlmnn checkpoint"
_VERSION = 3
# Parameters whose defaults have become "auto" since an earlier release.
_NOW_AUTO = ("reference", "unseen_task")
# These parameters change how a fit runs, but not what it solves. The preprocessor's rows count as data.
_IGNORED_PARAMETERS = {
    "callback",
    "checkpoint",
    "client",
    "copy_X",
    "max_fetched_rows",
    "max_memory",
    "n_jobs",
    "preprocessor",
    "verbose",
}


@dataclass(frozen=True)
class Held:
    """A checkpoint's path, for a caller who will `remove` the file once the model is safe."""

    path: StrPath

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def _data_digest(data: Dataset, others: Sequence[Array]) -> str:
    X: Any = data.X
    labels = [array for array in (*data.labels.as_table(), data.labels.weights) if array is not None]
    return digest([row_checksums(X) if data.is_local else X.checksums, *labels, *others])


def fingerprint(splits: Sequence[Split]) -> str:
    """Return a hash of which rows are on each side of each split."""
    return digest([side.as_table()[0] for split in splits for side in (split.train, split.validation)])


def _plain(value: Any) -> Any:
    """Return a setting as JSON that is the same in every process. A function or an object gives its name."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Real):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, Mapping):
        return sorted(([str(key), _plain(item)] for key, item in value.items()), key=json.dumps)
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=json.dumps)
    if isinstance(value, Sequence):
        return [_plain(item) for item in value]
    return getattr(value, "__name__", type(value).__name__)


def _read_maps(arrays: Mapping[str, Array], place: int, n_blocks: int | None) -> tuple[Any, Any]:
    """Return a snapshot's maps and target maps: stacks, or for thin factors an array for each block."""
    name, for_targets = f"maps_{place}", f"target_maps_{place}"
    if n_blocks is None:
        return arrays[name], arrays.get(for_targets)
    targets = (
        [arrays[f"{for_targets}_{b}"] for b in range(n_blocks)] if f"{for_targets}_0" in arrays else None
    )
    return [arrays[f"{name}_{b}"] for b in range(n_blocks)], targets


class Checkpoint:
    """The progress of one fit. An existing file is read, and refused if it is from another fit.

    Parameters
    ----------
    path : path
    parameters : mapping
        The estimator's.
    data : Dataset
    others : list of arrays
        Any arrays beside the data that define the problem, such as given targets.
    is_table : bool
        Whether X had named columns, which earlier releases encoded in another way.

    Attributes
    ----------
    history : list of dict
        The record of each round so far.
    snapshots : list of Snapshot
        The last round, and then the one that the fit would end on, if that is another.
    """

    def __init__(
        self,
        path: StrPath,
        parameters: Mapping[str, Any],
        data: Dataset,
        others: Sequence[Array],
        is_table: bool,
    ) -> None:
        self._path, self._held = os.path.abspath(path), isinstance(path, Held)
        self._data = _data_digest(data, others)
        self._settings = {
            name: _plain(value) for name, value in parameters.items() if name not in _IGNORED_PARAMETERS
        }
        self._scores: dict[str, Array] = {}
        self._is_uncleaned = False  # whether a release that neither clipped nor merged rows began this fit
        self.history: list[dict[str, Any]] = []
        self.snapshots: list[Snapshot] = []
        if os.path.exists(path):
            self._read(is_table)
        try:  # better now than after the first round
            require_writable(path)
        except OSError as error:
            raise OSError(error.errno, f"Cannot write the checkpoint: {error.strerror}", self._path) from None

    def _read(self, is_table: bool) -> None:
        version, content, arrays = read_archive(self._path, _KIND, _VERSION)
        try:
            is_earlier_search = version < _VERSION and bool(content["scores"])
            # A setting that a later release adds is not in the file, and so is not compared.
            differences = [
                f"{name}={str(old)[:60]}, not {str(self._settings.get(name))[:60]}"
                for name, old in content["settings"].items()
                if self._settings.get(name) != old
                and not (self._settings.get(name) == "auto" and (is_earlier_search or name in _NOW_AUTO))
            ] + ["other data"] * (content["data"] != self._data)
            self._scores = {key: arrays[f"scores_{key}"] for key in content["scores"]}
            columns = {name: arrays[f"history_{name}"].tolist() for name in content["history"]}
            self.history = [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
            self.snapshots = [
                Snapshot(
                    entry["round"],
                    entry["retargets"],
                    entry["schedule"],
                    *_read_maps(arrays, place, entry.get("blocks")),
                    entry.get("floors") and tuple(map(float, entry["floors"])),
                )
                for place, entry in enumerate(content["snapshots"])
            ]
            numbers = [array for name, array in arrays.items() if "maps_" in name]
            if not all(
                np.isfinite(values).all() for values in [*numbers, *(s.floors or 0 for s in self.snapshots)]
            ):
                raise ValueError("its metrics hold NaN or infinity")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ArchiveError(f"{self._path} is damaged: {error!r}") from error
        if version < _VERSION and is_table and "other data" in differences:
            # The hash is of encoded rows, so it cannot tell the same table from another. The file is kept.
            os.replace(self._path, kept := f"{self._path}.v{version}")
            self._start_over(
                f"is for columns as an earlier release encoded them, and has been moved to {kept}"
            )
        elif differences:
            raise ValueError(
                f"The checkpoint {self._path} is from a fit with {' and '.join(differences)}. "
                "Repeat that fit, delete the file, or choose another path."
            )
        elif is_earlier_search:
            self._start_over("holds the scores of an earlier release's search, which tried other settings")
        else:
            self._is_uncleaned = not content.get("may_clean")

    def _start_over(self, reason: str) -> None:
        warnings.warn(f"The checkpoint {self._path} {reason}. The fit starts over.", stacklevel=2)
        self._scores, self.history, self.snapshots = {}, [], []

    def _write(self) -> None:
        names = list(self.history[-1]) if self.history else []
        arrays = {
            f"history_{name}": np.array([record.get(name, np.nan) for record in self.history])
            for name in names
        }
        arrays |= {f"scores_{key}": scores for key, scores in self._scores.items()}
        for place, snapshot in enumerate(self.snapshots):
            for name, maps in (
                (f"maps_{place}", snapshot.maps),
                (f"target_maps_{place}", snapshot.target_maps),
            ):
                if maps is not None:
                    arrays |= (
                        {f"{name}_{b}": block for b, block in enumerate(maps)}
                        if snapshot.floors
                        else {name: maps}
                    )
        content = {
            "data": self._data,
            "settings": self._settings,
            "may_clean": not self._is_uncleaned,
            "history": names,
            "scores": list(self._scores),
            "snapshots": [
                {"round": state.number, "retargets": state.retargets, "schedule": state.schedule}
                | ({"blocks": len(state.maps), "floors": state.floors} if state.floors else {})
                for state in self.snapshots
            ],
        }
        write_archive(self._path, _KIND, _VERSION, content, arrays)

    def continued(self, config: FitConfig) -> FitConfig:
        """Return the configuration under which the fit goes on as it began, with the same form of factors."""
        if self._is_uncleaned:
            return replace(config, cleans=False, thin=False)
        return replace(config, thin=self.snapshots[0].floors is not None if self.snapshots else None)

    def save_round(self, history: list[dict[str, Any]], snapshots: list[Snapshot]) -> None:
        """Replace the file with one that has these rounds."""
        self.history, self.snapshots = history, snapshots
        self._write()

    def scores(self, settings: Any, splits: str, compute: Callable[[], Array]) -> Array:
        """Return a search's figures for these settings and this `fingerprint`, from the file or `compute`."""
        key = hashlib.sha256(json.dumps([_plain(settings), splits]).encode()).hexdigest()[:32]
        if key not in self._scores:
            self._scores[key] = compute()
            self.save_round([], [])  # any rounds in the file followed another search
        return self._scores[key]

    def finish(self) -> None:
        """Delete the file, unless the caller holds it."""
        if not self._held:
            remove(self._path)
