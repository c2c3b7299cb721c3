"""Familiarity is calibrated when it is first asked for, so that it costs a fit nothing."""

from typing import Any

from .._inspection.novelty_fit import learn_probes
from .._utils.blas import serial_blas
from .._utils.runtime import thread_count
from .base import fitted_model


def require_probes(estimator: Any) -> None:
    """Call it before the model goes to workers, or each of them would have to learn its own."""
    if not (model := fitted_model(estimator)).probes:
        max_memory, threads = int(min(estimator.max_memory, 2**60)), thread_count(estimator.n_jobs)
        with serial_blas():
            model.probes[:] = learn_probes(model, max_memory, threads)
