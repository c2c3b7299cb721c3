"""Distance metrics for nearest-neighbour classification across related tasks."""

from . import datasets
from ._classifier import MultiTaskLMNNClassifier
from ._cv import MultiTaskLMNNClassifierCV
from ._learner import MultiTaskLMNN
from ._lmnn import LMNN
from ._neighbors import kneighbors
from ._runtime import show_config
from ._svc import MultiTaskSVC

__all__ = [
    "LMNN",
    "MultiTaskLMNN",
    "MultiTaskLMNNClassifier",
    "MultiTaskLMNNClassifierCV",
    "MultiTaskSVC",
    "datasets",
    "kneighbors",
    "show_config",
]
