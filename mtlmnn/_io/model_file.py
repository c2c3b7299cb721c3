"""`save` and `load`. docs/model-file.md describes the format."""

import copy
import warnings
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._classifier import MultiTaskLMNNClassifier
from .._cv import MultiTaskLMNNClassifierCV
from .._data.labels import Labelled
from .._fit.feature_space import FeatureMap
from .._idealized import IdealizedKernel
from .._learner import MultiTaskLMNN
from .._lmnn import LMNN
from .._model.metric import Metrics
from .._svc import MultiTaskSVC
from .._system.archive import ArchiveError, StrPath, read_archive, write_archive
from .codec import Encoder, decode
from .consistency import check_model
from .prepare import ColumnPreparation
from .table_model import TableModel
from .tables.columns import TableColumns

_KIND = "mtlmnn model"
_VERSION = 1

# These names, and the names of the classes' attributes, are the file format. A class may move or be renamed
# freely. If its attributes change, raise _VERSION and have `load` convert the older state.
_ESTIMATORS: dict[str, type] = {
    "IdealizedKernel": IdealizedKernel,
    "LMNN": LMNN,
    "MultiTaskLMNN": MultiTaskLMNN,
    "MultiTaskLMNNClassifier": MultiTaskLMNNClassifier,
    "MultiTaskLMNNClassifierCV": MultiTaskLMNNClassifierCV,
    "MultiTaskSVC": MultiTaskSVC,
}
_RECORDS: dict[str, type] = {
    **_ESTIMATORS,
    "Metrics": Metrics,
    "Labelled": Labelled,
    "FeatureMap": FeatureMap,
    "TableColumns": TableColumns,
    "ColumnPreparation": ColumnPreparation,
}

# Parameters that belong to one process. A file must never choose a path to write to, or a cluster.
_NEVER_STORED = ("callback", "checkpoint", "client")
# Parameters that may hold code, and without which a model still predicts the same.
_DISPENSABLE = ("cv", "scoring", "preprocessor")


def save(model: Any, path: StrPath) -> None:
    """Write a fitted estimator to an `.npz` file, which replaces any old one whole or not at all.

    The file holds no pickle. It does hold the rows that the model keeps for reference.
    """
    parts = TableModel.unpack(model)
    if type(parts.estimator) not in _ESTIMATORS.values():
        raise TypeError(
            f"save takes one of {', '.join(_ESTIMATORS)}, not a {type(parts.estimator).__name__}."
        )
    check_is_fitted(parts.estimator)
    estimator = _detached(copy.copy(parts.estimator))
    vars(estimator).pop("_table_columns", None)
    for name, value in estimator.get_params(deep=False).items():
        try:
            Encoder(_RECORDS).encode(value)
        except TypeError as error:
            if name not in _DISPENSABLE:
                raise TypeError(f"The parameter {name} cannot be saved: {error}.") from None
            warnings.warn(f"A model file cannot hold this {name}; it is saved as None.", stacklevel=2)
            setattr(estimator, name, None)
    encoder = Encoder(_RECORDS)
    stored = TableModel(estimator, parts.preparation, parts.columns)
    content = {name: encoder.encode(part) for name, part in vars(stored).items()}
    write_archive(path, _KIND, _VERSION, content, encoder.arrays)


def load(path: StrPath) -> Any:
    """Read a model that `save` or `mtlmnn fit` wrote. No code in the file can run.

    A damaged or foreign file, or one from a newer version, raises `ValueError`.
    """
    archive = read_archive(path, _KIND, _VERSION)
    try:
        parts = {name: decode(node, archive.arrays, _RECORDS) for name, node in archive.content.items()}
        model = TableModel(**parts)
        if type(model.estimator) not in _ESTIMATORS.values():
            raise ValueError("it holds no estimator")
        # A parameter that is newer than the file takes its default.
        for name, default in type(model.estimator)().get_params().items():
            vars(model.estimator).setdefault(name, default)
        _detached(model.estimator)
        check_model(model)
    except MemoryError:
        raise
    except Exception as error:  # the content is arbitrary JSON, which can be wrong in any way
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ArchiveError(f"{path} is damaged: {cause}") from error
    return model.pack()


def _detached(estimator: BaseEstimator) -> BaseEstimator:
    vars(estimator).update({name: None for name in _NEVER_STORED if name in vars(estimator)})
    vars(estimator).pop("_cache", None)
    return estimator
