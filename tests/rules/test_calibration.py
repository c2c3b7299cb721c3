"""The calibrator, beside a plain log loss."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import awkward
from mtlmnn._rules.calibration import Calibrator


def plain_proba(slopes, scores, priors, support):
    bent = np.log(scores + np.sqrt(scores**2 + 4e-4))
    values = support * np.exp(slopes[0] * scores + slopes[1] * bent + slopes[2] * priors)
    return values / values.sum(axis=1, keepdims=True)


@awkward.examples(15)
@given(awkward.generators, st.integers(2, 6), st.sampled_from([-0.3, 0, 0.3, 1]))
def test_no_nearby_slopes_have_a_lower_loss(generator, n_classes, signal):
    truth = np.eye(n_classes, dtype=bool)[generator.integers(n_classes, size=80)]
    scores = signal * truth + generator.normal(0.2, 0.3, truth.shape)
    priors = np.tile(generator.dirichlet(np.ones(n_classes)), (80, 1))
    support, weights = (
        np.where(truth, 1, generator.choice([0, 0.5, 1], truth.shape)),
        generator.uniform(0, 2, 80),
    )

    def loss(slopes):
        penalty = np.dot([0.01, 0.01, 0.05], np.square(slopes - [0, 1, 0]))
        return penalty - weights @ np.log(plain_proba(slopes, scores, priors, support)[truth])

    calibrator = Calibrator.fit(scores, priors, support, truth, weights)
    assert min(calibrator.score, calibrator.log_score) >= 0
    assert_allclose(
        calibrator.predict_proba(scores, priors, support), plain_proba(calibrator, scores, priors, support)
    )
    nearby = np.maximum(calibrator + generator.normal(0, 0.2, (50, 3)), [0, 0, -np.inf])
    assert loss(np.array(calibrator)) < min(map(loss, nearby)) + 0.01
