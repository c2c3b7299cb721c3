"""The class of least energy, found from nearby rows alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import awkward
import samples
import twins
from mtlmnn import MultiTaskLMNNClassifier
from mtlmnn._rules import energy


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    for name, value in {"_MIN_QUERIES": 0, "_MAX_PAIR_SHARE": 1}.items():
        monkeypatch.setattr(energy, name, value)


def winners_and_energies(generator, sizes, k, weighted, on_grid, separation):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    centres, n = separation * generator.standard_normal((len(sizes), 3)), len(labels)
    both = centres[np.r_[labels, generator.choice(labels, 40)]] + generator.standard_normal((n + 40, 3))
    both = both.round() if on_grid else both
    weight, reach = generator.uniform(0.1, 3, n) if weighted else None, generator.uniform(0, 3, (n, k))
    bounds = energy.EnergyBounds(both[:n], np.cumsum([0, *sizes]), weight, reach, 2)
    return bounds.winners(both[n:], 0.6, 2), twins.class_energies(
        both[:n], labels, weight, reach, 0.6, both[n:]
    )


@awkward.examples(60)
@given(
    awkward.generators,
    st.lists(st.sampled_from([60, 1, 2, 5, 150]), min_size=2, max_size=5),
    st.integers(1, 4),
    st.booleans(),
    st.booleans(),
    st.sampled_from([2, 1, 5]),
)
def test_a_winner_has_the_least_energy(generator, sizes, k, weighted, on_grid, separation):
    winners, energies = winners_and_energies(generator, sizes, k, weighted, on_grid, separation)
    decided = winners >= 0
    assert_array_equal(winners[decided], energies.argmin(axis=1)[decided])


def test_most_queries_are_decided():
    winners, _ = winners_and_energies(np.random.default_rng(0), [100] * 4, 3, False, False, 4)
    assert np.mean(winners >= 0) > 0.8


@pytest.mark.parametrize("settings", [{}, {"class_weight": {0: 3, 1: 1, 2: 0.5}}, {"reference": "pooled"}])
def test_predict_names_the_likeliest_class(settings):
    X, y, task = samples.tasks(n=1200)
    model = MultiTaskLMNNClassifier(decision="energy", **settings).fit(X[:800], y[:800], task=task[:800])
    assert_array_equal(model.predict(X, task=task), model.predict_proba(X, task=task).argmax(axis=1))
