"""A call that overlaps an update answers wholly from the old model or wholly from the new one."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

X, Y, TASK = samples.tasks(n=60, n_tasks=3)
Y = (Y + TASK) % 3
CALLS = {
    "predict": lambda model: model.predict(X, task=TASK),
    "abstain": lambda model: model.predict(X, task=TASK, abstain_below=0),
    "predict_proba": lambda model: model.predict_proba(X, task=TASK).max(axis=1),
    "score": lambda model: model.score(X, Y, task=TASK),
    "transform": lambda model: model.transform(X, task=TASK),
    "kneighbors": lambda model: model.kneighbors(X, task=TASK),
    "explain": lambda model: model.explain(X[:3], task=1).neighbors,
    "get_components": lambda model: model.get_components(1),
    "get_mahalanobis_matrix": lambda model: model.get_mahalanobis_matrix(1),
}


@pytest.fixture(scope="module")
def states():
    """Before and after a new task renumbers the tasks and classes, which changes no old task's answers."""
    model = MultiTaskLMNNClassifier(gamma=1).fit(X, Y, task=TASK)
    model.score_samples(X, task=TASK)
    before = dict(vars(model))
    model.add_task(X, Y - 5, task=-1).score_samples(X, task=TASK)
    return before, dict(vars(model))


@pytest.mark.parametrize("name", CALLS)
def test_the_model_may_be_swapped_at_any_step_of_a_call(name, states):
    def swap(frame, event, argument):
        """As another thread could, swap the model whenever a function of the package is entered."""
        if event == "call" and frame.f_globals.get("__name__", "").startswith("mtlmnn"):
            model.__dict__ = dict(states[generator.integers(2)])

    model, generator = MultiTaskLMNNClassifier(), np.random.default_rng(0)
    model.__dict__ = dict(states[0])
    expected = CALLS[name](model)
    for _ in range(10):
        sys.setprofile(swap)
        try:
            found = CALLS[name](model)
        finally:
            sys.setprofile(None)
        assert_array_equal(found, expected)


def test_a_refit_on_other_columns_is_unseen_until_it_is_done():
    class Splitter:
        """It is called after the fit has read the new columns."""

        def get_n_splits(self, *given):
            return 1

        def split(self, *given):
            if expected is not None:
                answers.extend(copy.predict(table) for copy in (model, pickle.loads(pickle.dumps(model))))
            yield np.arange(40), np.arange(40, 60)

        def __reduce__(self):
            return int, (2,)

    table, expected, answers = pd.DataFrame(X, columns=list("abcd")), None, []
    model = MultiTaskLMNNClassifierCV(cv=Splitter(), decision="soft", scale="standard", diagonal=0)
    expected = model.fit(table, Y).predict(table)
    model.fit(table[list("dcba")], Y)
    assert_array_equal(answers, [expected] * 2)
