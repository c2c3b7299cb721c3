"""No table makes the solver diverge, or return anything but its best finite model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

import awkward
import plain
import samples
from interrupts import interrupt
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier
from mtlmnn._solver.descent import Descent
from mtlmnn._solver.square.solver import SquareDescent
from mtlmnn._utils.archive import read_archive, write_archive

may_run_out = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def pupils(generator, n, n_schools):
    """One-hot columns, columns that are constant in each of many tiny tasks, copies, and noisy labels."""
    school, answers = (
        generator.integers(n_schools, size=n),
        generator.choice(4, (n, 3), p=[0.6, 0.3, 0.07, 0.03]),
    )
    X = np.c_[
        np.eye(4)[answers].reshape(n, -1), generator.integers(40, size=(n_schools, 2))[school], np.ones(n)
    ]
    return X, generator.random(n) < 0.3 + 0.2 * answers[:, 0], school


def proven(model):
    return np.array([record["objective"] for record in model.history_ if record["objective"] < np.inf])


@pytest.mark.parametrize("seed", range(3))
def test_many_tiny_tasks_of_one_hot_rows_converge(seed):
    X, y, task = pupils(np.random.default_rng(seed), 300, 20)
    model = MultiTaskLMNN(**plain.AS_STATED, tol=0.02, max_iter=20).fit(X, y, task=task)
    assert model.dual_gap_ <= 0.02
    assert proven(model).max() <= 2 * proven(model)[0]


@may_run_out
def test_a_stalled_fit_keeps_the_models_that_it_proved(monkeypatch):
    def check(record):
        if np.isfinite(record["objective"]):
            assert record["objective"] == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)

    escapes, escape = [], SquareDescent._escape
    monkeypatch.setattr("mtlmnn._solver.descent._MIN_ROW_SHARE", 0)  # which makes this problem stall
    monkeypatch.setattr(SquareDescent, "_escape", lambda *arguments: escapes.append(escape(*arguments)))
    X, y, task = pupils(np.random.default_rng(0), 300, 20)
    model = MultiTaskLMNN(**plain.AS_STATED, tol=1e-3, max_iter=10, callback=check)
    model.fit(X, y, task=task)
    assert escapes
    assert proven(model).max() <= 2 * proven(model)[0]


@may_run_out
@pytest.mark.filterwarnings("ignore:Some cells look like a code")
@awkward.examples(60)
@given(
    awkward.generators,
    st.sampled_from([6, 14, 40, 90]),
    st.integers(1, 12),
    st.sampled_from([1, 1e-8, 1e8, 1e-30, 1e30, "mixed"]),
    awkward.dtypes,
    st.booleans(),
    st.fixed_dictionaries(
        {
            "scale": st.sampled_from(["auto", None, "standard", "asinh"]),
            "retarget": st.integers(0, 2),
            "gamma0": st.sampled_from([20, 0, 0.01, np.inf]),
            "gamma": st.sampled_from([30, 0, 0.01, 1e6, np.inf]),
            "class_weight": st.sampled_from([None, "balanced"]),
            "decision": st.sampled_from(["vote", "distance", "energy"]),
            "tol": st.sampled_from([0.2, 1e-3]),
        }
    ),
)
def test_any_table_gives_its_best_finite_model(generator, n, n_tasks, unit, dtype, has_numbers, settings):
    X, y, task = pupils(generator, n, n_tasks)
    X = np.c_[X, generator.lognormal(size=(n, 2 * has_numbers))]
    X = (X * (10.0 ** generator.integers(-8, 9, X.shape[1]) if unit == "mixed" else unit)).astype(dtype)
    y[:2] = True, False
    rows = np.r_[:n, generator.integers(n, size=generator.integers(n))]
    model = MultiTaskLMNNClassifier(max_iter=8, **settings).fit(X[rows], y[rows], task=task[rows])
    answers = model.predict_proba(X, task=task), model.transform(X.astype(float), task=task)
    for result in (*answers, model.shared_metric_, model.objective_, model.dual_gap_):
        assert np.isfinite(result).all()
    assert -1e-6 <= model.objective_ <= proven(model).min(initial=np.inf)
    assert not np.isnan([record["objective"] for record in model.history_]).any()


@may_run_out
def test_a_resumed_fit_is_no_worse_than_a_round_before_the_interruption(tmp_path):
    def stop(record):
        seen.append(record["objective"])
        if len(seen) > 1 and seen[-1] > min(seen):
            raise KeyboardInterrupt

    def spoil_later_rounds(self, step=Descent.step):
        step(self)
        if seen:
            self.restart(3 * self.factors)

    X, y, task = samples.tasks()
    model, seen = MultiTaskLMNN(tol=0, max_iter=3, checkpoint=tmp_path / "job.npz"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Descent, "step", spoil_later_rounds)
        with pytest.raises(KeyboardInterrupt):
            clone(model).set_params(callback=stop).fit(X, y, task=task)
        model.fit(X, y, task=task)
    assert (model.n_iter_, model.best_iteration_) == (3, 1)
    assert model.objective_ == pytest.approx(seen[0], rel=1e-9)


def test_a_checkpoint_of_a_wider_span_is_taken_up(tmp_path):
    X, y, _ = samples.tasks(n=12, d=20, separation=0.3)
    model = MultiTaskLMNN(tol=1e-4, checkpoint=tmp_path / "job.npz")
    expected = clone(model).fit(X, y)
    interrupt(model, 1, X, y)
    version, content, arrays = read_archive(model.checkpoint, "mtlmnn checkpoint", newest_version=99)
    arrays["maps_0"] = np.pad(arrays["maps_0"], ((0, 0), (3, 0), (0, 0)))
    write_archive(model.checkpoint, "mtlmnn checkpoint", version, content, arrays)
    plain.assert_same_optimum(model.fit(X, y), expected)


def test_a_checkpoint_that_holds_nan_is_refused(tmp_path):
    X, y, _ = samples.tasks()
    model = LMNN(tol=0, checkpoint=tmp_path / "job.npz")
    interrupt(model, 1, X, y)
    with np.load(model.checkpoint) as archive:
        arrays = dict(archive)
    for name in ("maps_0", "target_maps_0"):
        np.savez(model.checkpoint, **arrays | {name: arrays[name] * np.nan})
        with pytest.raises(ValueError, match=r"damaged.*NaN"):
            model.fit(X, y)


@pytest.mark.parametrize(("unit", "gamma0"), [(1e98, 20), (1e75, 0), (1e-75, 0), (1e-200, 0)])
def test_units_that_would_overflow_are_refused(unit, gamma0):
    X, y, _ = samples.tasks()
    with pytest.raises(ValueError, match="units of X"):
        MultiTaskLMNN(scale=None, gamma0=gamma0).fit(X * unit, y)


@pytest.mark.parametrize("scale", ["auto", "standard"])
def test_a_metric_too_large_for_a_float_is_refused(scale):
    X, y, _ = samples.tasks()
    with pytest.raises(ValueError, match="units of X"):
        MultiTaskLMNN(scale=scale).fit(X * [1, 1, 1, 1e-200], y)


@pytest.mark.parametrize("gamma", [0, 30, np.inf])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_wide_rows_without_a_penalty_in_any_unit(unit, gamma):
    X, y, task = samples.tasks(0, 48, 60)
    X *= unit
    model = MultiTaskLMNNClassifier(scale=None, gamma0=0, gamma=gamma, max_iter=10)
    differences = X[y != y[0]] - X[0]
    for rows in (slice(24), slice(24, None)):
        model.partial_fit(X[rows], y[rows], task=task[rows])
        assert model.objective_ >= 0
        assert model.score(X, y, task=task) > 0.9
        by_matrix = np.sum(differences @ model.get_mahalanobis_matrix(0) * differences, axis=1)
        assert_allclose(np.sum((differences @ model.get_components(0).T) ** 2, axis=1), by_matrix, rtol=1e-6)


@pytest.mark.parametrize("every", [4, 6])
def test_a_sampled_start_loses_no_direction_that_tells_classes_apart(monkeypatch, every):
    monkeypatch.setattr("mtlmnn._solver.square.solver.SquareSolver._thinning", lambda _: every)
    generator = np.random.default_rng(0)
    cluster = generator.integers(40, size=8000)
    X = generator.standard_normal((8000, 40)) * np.repeat([1, 2, 0.5], [16, 8, 16])
    X[:, :16] += 1.1 * generator.standard_normal((40, 16))[cluster]
    L = MultiTaskLMNN(scale="uniform").fit(X, cluster % 10).get_components(0)
    assert np.linalg.cond(L[:, :16]) < 5
