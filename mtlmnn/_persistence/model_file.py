"""`save` and `load`. docs/file-formats.md describes the format."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._base import migrations
from .._base.base import FORMAT_VERSION, Estimator, fitted_model
from .._base.docstrings import documented
from .._base.state import from_state, restored, to_state
from .._classifier import MultiTaskLMNNClassifier
from .._cv import MultiTaskLMNNClassifierCV
from .._data.labels import Labels
from .._idealized import IdealizedKernel
from .._learner import MultiTaskLMNN
from .._lmnn import LMNN
from .._model.fitted import FittedModel, Report
from .._pipeline import ColumnPreparation, TableColumns, TableModel
from .._regressor import MultiTaskKernelRegressor
from .._svc import MultiTaskSVC
from .._utils.archive import ArchiveError, is_archive, read_archive, write_archive
from .._utils.files import StrPath
from .checks import check_model
from .codec import Encoder, decode

_KIND = "mtlmnn model"
_ESTIMATORS: dict[str, type[Estimator]] = {
    kind.__name__: kind
    for kind in (
        IdealizedKernel,
        LMNN,
        MultiTaskKernelRegressor,
        MultiTaskLMNN,
        MultiTaskLMNNClassifier,
        MultiTaskLMNNClassifierCV,
        MultiTaskSVC,
    )
}

# Parameters that belong to one process. A file must never choose a path to write to, or a cluster.
_NEVER_STORED = ("callback", "checkpoint", "client")
# Parameters that may hold code, and without which a model still predicts the same.
_DISPENSABLE = ("cv", "scoring", "preprocessor")
# What an estimator needs beside its metric, in order to map rows.
_NEEDED_TO_MAP = ("n_features_in_", "feature_names_in_", "_encoder", "n_components", "unseen_task", "n_jobs")


@documented
def save(model: Any, path: StrPath) -> None:
    """Write a fitted estimator to a file, which holds no pickle. It does hold any rows that the model keeps.

    Parameters
    ----------
    model : estimator
        Any of this package, alone or in a pipeline from `make_table_pipeline`.
    path : path
        The `.npz` file. Any old one is replaced whole or not at all.
    """
    write_model(TableModel.unpack(model), path)


def is_model_file(path: StrPath) -> bool:
    """Return whether the file's header says that it holds a model."""
    return is_archive(path, _KIND)


def write_model(parts: TableModel, path: StrPath, sources: Sequence[Path] = ()) -> None:
    """Save the model, in a file that is no more readable than the `sources` of its rows."""
    kind = type(parts.estimator)
    if kind not in _ESTIMATORS.values():
        raise TypeError(f"save takes one of {', '.join(_ESTIMATORS)}, not a {kind.__name__}.")
    check_is_fitted(parts.estimator)
    state = to_state(parts.estimator)
    content = {
        "estimator": kind.__name__,
        **state,
        "parameters": {name: _storable(name, value) for name, value in state["parameters"].items()},
        "table": parts.columns and asdict(parts.columns),
        "preparation": parts.preparation and parts.preparation.to_state(),
    }
    encoder = Encoder()
    write_archive(path, _KIND, FORMAT_VERSION, encoder.encode(content), encoder.arrays, sources)


def metric_only(estimator: Estimator) -> Estimator:
    """Return a `MultiTaskLMNN` that has a fitted classifier's or regressor's map, and none of its rows."""
    model, state = fitted_model(estimator), estimator.__getstate__()
    is_classifier, n_columns = isinstance(model, FittedModel), len(model.labels.classes)
    classes = model.labels.classes if is_classifier else [np.empty(0)]
    no_rows = np.empty((0, n_columns), np.int32)
    labels = Labels.from_table(model.labels.tasks, classes, no_rows, None if n_columns > 1 else no_rows[:, 0])
    report = model.report if is_classifier else Report(0.0, 0.0, [], 0, 0, False)
    bare = FittedModel(model.index.metric, labels, None, [no_rows] * n_columns, report, True)
    kept = {name: value for name, value in state.items() if name in _NEEDED_TO_MAP}
    return restored(MultiTaskLMNN, kept | {"_model": bare.to_state(), "_format_version": FORMAT_VERSION})


def _storable(parameter: str, value: Any) -> Any:
    if parameter in _NEVER_STORED:
        return None
    try:
        Encoder().encode(value)
    except TypeError as error:
        if parameter not in _DISPENSABLE:
            raise TypeError(f"The parameter {parameter} cannot be saved: {error}.") from None
        warnings.warn(f"A model file cannot hold this {parameter}; it is saved as None.", stacklevel=4)
        return None
    return value


@documented
def load(path: StrPath) -> Any:
    """Read a model that `save` or `mtlmnn fit` wrote. No code in the file can run.

    Parameters
    ----------
    path : path
        The file. One that is damaged, foreign or from a later release raises `ValueError`.

    Returns
    -------
    estimator
        A pipeline, if one was saved.
    """
    archive = read_archive(path, _KIND, FORMAT_VERSION)
    try:
        if archive.version == 1:
            content = decode(migrations.respell_format_1(archive.content), archive.arrays)
            estimator = restored(_ESTIMATORS[content["kind"]], content["estimator"])
            table, preparation = migrations.table_of_format_1(content)
        else:
            content = decode(archive.content, archive.arrays)
            estimator = from_state(_ESTIMATORS[content["estimator"]], content, archive.version)
            table, preparation = content["table"], content["preparation"]
        estimator.__dict__.update({name: None for name in _NEVER_STORED if name in vars(estimator)})
        model = TableModel(
            estimator,
            None if preparation is None else ColumnPreparation.from_state(preparation),
            None if table is None else TableColumns(**table),
        )
        check_model(model)
    except MemoryError:
        raise
    except Exception as error:  # the content is arbitrary JSON, which can be wrong in any way
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ArchiveError(f"{path} is damaged: {cause}") from error
    return model.pack()
