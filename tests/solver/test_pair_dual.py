import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlmnn import _kernels
from mtlmnn._solver.pairs import PairCosts, PairSet, solve_pairs


def plain_objective(X, similar, dissimilar, costs, metric):
    """The best margin is 0 or some pair's growth."""
    pull, push = (
        np.array([v @ metric @ v - v @ v for v in X[pairs[:, 0]] - X[pairs[:, 1]]])
        for pairs in (similar, dissimilar)
    )
    shortfall = min(np.maximum(m - push, 0).mean() - costs.nu * m for m in [0, *push[push > 0]])
    pulled = np.maximum(pull, 0).sum() / max(len(pull), 1)
    return np.sum(metric**2) / 2 + costs.similar * pulled + costs.dissimilar * shortfall


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    seed=st.integers(0, 10_000),
    width=st.integers(1, 9),
    counts=st.tuples(st.integers(0, 25), st.integers(1, 25)),
    costs=st.builds(PairCosts, st.floats(0, 20), st.floats(0.01, 20), st.floats(0.001, 1)),
    psd=st.booleans(),
)
def test_the_objective_is_true_and_the_gap_is_a_bound(seed, width, counts, costs, psd):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(10, width)) * rng.lognormal(size=width)
    X[9] = X[8]
    similar, dissimilar = (rng.random((count, 10)).argsort()[:, :2] for count in counts)
    dissimilar[0] = 0, 1
    pairs = PairSet(_kernels.Rows(X), similar, dissimilar, 1)
    loose, tight = (solve_pairs(pairs, costs, psd, tol, 20_000) for tol in (0.05, 1e-5))
    assert tight.gap <= 1e-5
    size = max(abs(loose.objective), np.sum(loose.metric**2) / 20)
    assert loose.objective - tight.objective <= (loose.gap + 1e-9) * size
    expected = plain_objective(X, similar, dissimilar, costs, loose.metric)
    assert loose.objective == pytest.approx(expected, abs=1e-8 * size)
    assert not psd or np.linalg.eigvalsh(loose.metric)[0] >= -1e-12 * np.abs(loose.metric).max()
