"""Distance metrics for nearest-neighbour classification across related tasks."""

from . import datasets, plot
from ._alignment import alignment, idealize
from ._classifier import MultiTaskLMNNClassifier
from ._cv import MultiTaskLMNNClassifierCV
from ._idealized import IdealizedKernel
from ._io.model_file import load, save
from ._learner import MultiTaskLMNN
from ._lmnn import LMNN
from ._neighbors import kneighbors
from ._svc import MultiTaskSVC
from ._system.runtime import show_config

__all__ = [
    "LMNN",
    "IdealizedKernel",
    "MultiTaskLMNN",
    "MultiTaskLMNNClassifier",
    "MultiTaskLMNNClassifierCV",
    "MultiTaskSVC",
    "alignment",
    "datasets",
    "idealize",
    "kneighbors",
    "load",
    "plot",
    "save",
    "show_config",
]
