"""From a rule's scores to probabilities."""

from typing import NamedTuple

import numpy as np
import scipy  # it loads submodules on first use, so `mtlmnn --help` does not wait for them

from .._data.labels import Labels
from .._utils.arrays import Array

# A score well above this enters the logarithm as it is, and a lower one is bent to stay positive. Stored
# calibrations depend on it.
_BEND = 0.01


def normalise(values: Array) -> Array:
    """Return the rows of `values` divided by their sums."""
    return values / values.sum(axis=1, keepdims=True)


def apply_temperature(proba: Array, temperature: Array | float) -> Array:
    """Return rows of probabilities whose logarithms are divided by a temperature, or by one for each row."""
    return normalise((proba / proba.max(axis=1, keepdims=True)) ** (1 / np.reshape(temperature, (-1, 1))))


def _log_scores(scores: Array) -> Array:
    """Return log(s + sqrt(s^2 + 4 bend^2)), up to a constant. Unlike log(s), it takes any score."""
    return np.arcsinh(scores / (2 * _BEND))


def _log_support(support: Array) -> Array:
    return np.log(support, out=np.full_like(support, -np.inf), where=support > 0)


def _softmax(logits: Array) -> tuple[Array, Array]:
    """Return the softmax of each row, in the memory of `logits`, and the logarithm of its normaliser."""
    largest = logits.max(axis=-1, keepdims=True)
    logits -= largest
    proba = np.exp(logits, out=logits)
    sums = proba.sum(axis=-1, keepdims=True)
    proba /= sums
    return proba, (largest + np.log(sums))[..., 0]


class Calibrator(NamedTuple):
    """Multinomial logistic regression on a rule's scores, with the same three slopes for every class.

    The defaults keep the scores, apart from bending them to be positive. In both methods, `scores`, `priors`
    and `support` have the shape (n_rows, n_classes). `priors` holds each class's share of the training
    weight, and `support` is as `ReferenceSet.supports` gives it.
    """

    score: float = 0.0
    log_score: float = 1.0
    prior: float = 0.0

    def predict_proba(self, scores: Array, priors: Array, support: Array) -> Array:
        """Return the probabilities, of shape (n_rows, n_classes)."""
        logits = self.score * scores + self.log_score * _log_scores(scores) + self.prior * priors
        return _softmax(logits + _log_support(support))[0]

    @classmethod
    def fit(cls, scores: Array, priors: Array, support: Array, truth: Array, weights: Array) -> "Calibrator":
        """Return the slopes of least log loss, such that no probability falls as its score rises.

        `truth` holds each row's target probabilities. The `weights` of the rows add up to the number of
        independent ones.
        """
        # Class after class, since sums across the few classes of a row are then sums of whole vectors.
        features = np.array([scores.T, _log_scores(scores.T), priors.T]).reshape(3, -1)
        offsets, default = _log_support(support), np.array(cls())
        # No slopes could help a class that has no support.
        truth = truth * (support > 0) * weights[:, None]
        weights = truth.sum(axis=1)
        observed = features @ truth.T.ravel()
        # This ridge penalty keeps the slopes finite for a rule that makes no mistakes.
        penalties = np.array([0.02, 0.02, 0.1])

        def loss_and_gradient(slopes: Array) -> tuple[float, Array]:
            proba, log_sums = _softmax((slopes @ features).reshape(scores.T.shape).T + offsets)
            pull = penalties * (slopes - default)
            loss = weights @ log_sums - slopes @ observed + pull @ (slopes - default) / 2
            return loss, features @ (proba.T * weights).ravel() - observed + pull

        bounds = [(0, None), (0, None), (None, None)]
        best = scipy.optimize.minimize(
            loss_and_gradient, default, jac=True, bounds=bounds, options={"ftol": 1e-7}
        )
        return cls(*best.x)


def class_priors(labels: Labels) -> list[Array]:
    """Return each class's share of the weight, as an array of shape (n_classes,) for each column of y."""
    priors = []
    for column, classes in enumerate(labels.classes):
        owner = column if labels.multi_label else None
        totals = np.bincount(labels.codes_of(owner), labels.weights_of(owner), len(classes))
        priors.append(totals / (totals.sum() or 1))
    return priors
