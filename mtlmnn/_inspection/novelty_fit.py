"""Learning the metrics by which familiarity is measured, each without some rows that then calibrate it."""

import math
from dataclasses import replace

import numpy as np

from .._data.dataset import Dataset
from .._data.splits import hold_out
from .._fit.config import FitConfig, Start
from .._fit.loop import Progress, run_rounds
from .._fit.penalties import Penalties
from .._fit.problem import set_up
from .._model.blend.ruler import distinct
from .._model.familiarity import Probe
from .._model.fitted import FittedModel
from .._preprocessing.scalers import TRANSFORMS

_FOLDS = 3
_ENOUGH_HELD_ROWS = 3000
_MOST_HELD_ROWS = 20_000
_MOST_ROWS = 40_000
# Nothing rests on their gaps, and on wide noisy rows closing those can take many times as long.
_MOST_ROUNDS = 3
# The model's own weights may be 0, under which a metric drops all that its known classes do not need.
_GAMMA0, _GAMMA = 20.0, 30.0
# Ranks are level past the known values, so they would hide a far row. The weights need a known size.
_IN_PLACE_OF: dict[str | None, str] = {"rank": "asinh", None: "uniform"}


def learn_probes(model: FittedModel, max_memory: int, threads: int) -> list[Probe]:
    """They depend on the model's rows and units, and on no other setting."""
    assert model.rows is not None
    labels = replace(distinct(model.labels, model.rows), sample_weights=None)
    data, config, probes = Dataset(model.rows.whole(), labels), _config(model, max_memory, threads), []
    count = min(_FOLDS, math.ceil(_FOLDS * _ENOUGH_HELD_ROWS / len(labels.rows)))
    shares = [(fold / _FOLDS, (fold + 1) / _FOLDS) for fold in range(count)]
    for mask in filter(np.any, hold_out(data, shares, 0, keep_copies=False)):
        train, held = labels.only(~mask).at_most(_MOST_ROWS), labels.only(mask).at_most(_MOST_HELD_ROWS)
        problem = set_up(data, config, Start(), train)
        metric = problem.metric(run_rounds(Progress(problem), []).best)
        probes.append(Probe(metric, held.rows, held.task_of_entry))
    if not probes:
        raise ValueError(
            "Familiarity is calibrated on rows that are held out, and none can be: "
            "no class has two different rows in one task."
        )
    return probes


def _config(model: FittedModel, max_memory: int, threads: int) -> FitConfig:
    metric, scale = model.metric, model.metric.space.transform.name
    is_reduced = metric.space.projection is not None and not metric.padded
    return FitConfig(
        penalties=Penalties(_GAMMA0, dict.fromkeys(model.labels.task_keys, _GAMMA)),
        n_neighbors=3,
        push_weight=1.0,
        transform=TRANSFORMS[_IN_PLACE_OF.get(scale, scale)],
        cleans=True,
        n_components=metric.n_outputs if is_reduced else None,
        retarget=1,
        tol=0.2,
        max_iter=_MOST_ROUNDS,
        max_anchors=None,
        max_memory=max_memory,
        seed=0,
        threads=threads,
        cluster=None,
        copy_rows=False,
        columns=range(len(metric.space.column_scale)),
    )
