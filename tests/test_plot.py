import io

import numpy as np
import pandas as pd
import pytest

from mtlmnn import LMNN, MultiTaskLMNN, plot

RANDOM = np.random.default_rng(0)
Y = np.arange(60) % 3
SITE = np.repeat(["$\\north{$", "south"], 30)
X = pd.DataFrame({"noise": RANDOM.normal(0, 3, 60), "signal": Y + RANDOM.normal(0, 0.1, 60)})


@pytest.fixture(scope="module")
def model():
    return MultiTaskLMNN(task_column="site", tol=0.01).fit(
        X.assign(site=SITE)[["noise", "site", "signal"]], Y
    )


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure.axes


def heights(axes):
    return [bar.get_height() for bar in axes.patches]


def test_convergence_draws_the_history(model):
    objective, bound = (line.get_ydata() for line in drawn(plot.convergence(model))[0].lines)
    assert min(objective) == model.objective_ and (bound <= objective).all()


def test_embedding_keeps_the_learned_distances(model):
    _, after = drawn(plot.embedding(model, tasks=["south"]))
    points = np.vstack([dots.get_offsets() for dots in after.collections])
    mapped = X[30:].to_numpy() @ model.get_components("south").T
    np.testing.assert_allclose(points.var(axis=0).sum(), mapped.var(axis=0).sum())
    with pytest.raises(ValueError, match="tasks must be among"):
        plot.embedding(model, tasks=["west"])


def test_column_weights_find_the_signal(model):
    bars, table, _ = drawn(plot.column_weights(model))
    noise, signal = np.reshape(heights(bars), (2, 2)).sum(axis=0)
    assert noise + signal == pytest.approx(100) and signal > 90
    assert [label.get_text() for label in table.get_xticklabels()] == ["noise", "signal"]


def test_task_similarity(model):
    np.testing.assert_array_equal(
        drawn(plot.task_similarity(model))[0].images[0].get_array(), model.task_similarity()
    )


def test_lmnn_needs_its_rows_even_with_one_column():
    single = LMNN().fit(X[["noise"]], Y)
    with pytest.raises(ValueError, match="does not keep its rows"):
        plot.column_weights(single)
    assert heights(drawn(plot.column_weights(single, X[["noise"]]))[0]) == [pytest.approx(100)]
    assert len(drawn(plot.embedding(single, X[["noise"]], Y))) == 2


def test_a_model_with_nothing_to_learn_can_be_drawn():
    euclidean = MultiTaskLMNN(gamma0=np.inf, gamma=np.inf).fit(X, np.c_[Y, Y % 2])
    pictures = (plot.convergence, plot.embedding, plot.column_weights, plot.task_similarity)
    assert [len(drawn(picture(euclidean))) for picture in pictures] == [2, 4, 1, 2]


def test_errors_allow_a_task_without_test_rows():
    def figures(error):
        return {"mt_lmnn": {"error": error, "standard_error": None}}

    report = {
        "methods": {"mt_lmnn": "mt-LMNN"},
        "tasks": {"a": figures(4), "b": figures(None)},
        "mean": figures(4),
    }
    np.testing.assert_array_equal(heights(drawn(plot.errors(report))[0]), [4, np.nan, 4])
