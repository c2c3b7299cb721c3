"""Distance metrics for nearest-neighbour classification, and for regression, across related tasks."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _moved  # noqa: F401

# This loads the kernels now, and so notices a later fork. The rest waits, as scikit-learn is slow to import.
from ._utils.runtime import show_config

if TYPE_CHECKING:
    from . import datasets, plot
    from ._alignment import alignment, idealize
    from ._classifier import MultiTaskLMNNClassifier
    from ._cv import MultiTaskLMNNClassifierCV
    from ._idealized import IdealizedKernel
    from ._learner import MultiTaskLMNN
    from ._lmnn import LMNN
    from ._neighbors import kneighbors
    from ._persistence.model_file import load, save
    from ._pipeline import make_table_pipeline
    from ._regressor import MultiTaskKernelRegressor
    from ._svc import MultiTaskSVC

__all__ = [
    "LMNN",
    "IdealizedKernel",
    "MultiTaskKernelRegressor",
    "MultiTaskLMNN",
    "MultiTaskLMNNClassifier",
    "MultiTaskLMNNClassifierCV",
    "MultiTaskSVC",
    "alignment",
    "datasets",
    "idealize",
    "kneighbors",
    "load",
    "make_table_pipeline",
    "plot",
    "save",
    "show_config",
]

_HOMES = {
    "LMNN": "_lmnn",
    "IdealizedKernel": "_idealized",
    "MultiTaskKernelRegressor": "_regressor",
    "MultiTaskLMNN": "_learner",
    "MultiTaskLMNNClassifier": "_classifier",
    "MultiTaskLMNNClassifierCV": "_cv",
    "MultiTaskSVC": "_svc",
    "alignment": "_alignment",
    "idealize": "_alignment",
    "kneighbors": "_neighbors",
    "load": "_persistence.model_file",
    "make_table_pipeline": "_pipeline",
    "save": "_persistence.model_file",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f".{_HOMES.get(name, name)}", __name__)
    return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
