"""Sampled anchors, the memory budget, and problems too large to start."""

import re
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import awkward
import plain
import samples
from child import output_of
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifierCV, kneighbors
from mtlmnn._solver.shards import shard, working_set
from mtlmnn._solver.shards.shard import allocate_draws

STATED = {"scale": None, "retarget": 0, "gamma0": 1.0, "gamma": 2.0, "tol": 0.01}


@awkward.examples(200)
@given(st.integers(1, 3000), st.lists(st.integers(0, 1000), min_size=1, max_size=12))
def test_shares_add_up_and_leave_no_group_out(total, sizes):
    sizes = np.array(sizes)
    shares = allocate_draws(total, sizes)
    assert shares.sum() == min(total, sizes.sum())
    assert ((shares >= 0) & (shares <= sizes)).all()
    assert total < len(sizes) or (shares[sizes > 0] > 0).all()


def test_sampled_anchors_stand_for_their_classes():
    X, y, task = samples.tasks(n=500)
    task = np.where(np.arange(500) < 20, 2, task)
    model = MultiTaskLMNN(max_anchors=60, **STATED).fit(X, y, task=task)
    sampled = model.target_neighbors_[:, 0] >= 0
    assert (model.sampled_, model.n_anchors_, sampled.sum()) == (True, 60, 60)
    assert_array_equal(model.target_neighbors_[sampled], plain.targets(X, y, task, 3)[sampled])
    cell = 3 * task + y
    assert set(cell[sampled]) == set(cell)
    weight = (np.bincount(cell) / np.bincount(cell[sampled]))[cell]
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task, weight), rel=1e-9)


def test_the_sample_follows_random_state():
    X, y, _ = samples.tasks(n=300)
    first, again, other = (
        LMNN(max_anchors=50, random_state=seed).fit(X, y).target_neighbors_ for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).any()
    assert not LMNN(max_anchors=300).fit(X, y).sampled_


@pytest.mark.parametrize("max_anchors", [1, 2, 5])
def test_fewer_anchors_than_tasks_and_classes(max_anchors):
    X, y, task = samples.tasks(n_tasks=3)
    model = MultiTaskLMNN(max_anchors=max_anchors).fit(X, y, task=task)
    assert model.n_anchors_ == max_anchors
    assert np.isfinite(model.transform(X, task=task)).all()


@pytest.mark.parametrize(("n", "max_memory"), [(20, 1), (200, 100_000)])
def test_past_the_budget_the_answer_stays_exact(n, max_memory):
    X, _, task = samples.tasks(n=n)
    y = np.random.default_rng(0).integers(0, 3, n)
    small, large = (MultiTaskLMNN(max_memory=m, **STATED).fit(X, y, task=task) for m in (max_memory, 2**30))
    assert small.history_[-1]["streamed"]
    assert not any(record["streamed"] for record in large.history_)
    assert all(record["n_pairs"] * working_set.BYTES_PER_PAIR <= max_memory for record in small.history_)
    assert small.objective_ == pytest.approx(plain.objective(small, X, y, task), rel=1e-9)
    plain.assert_same_optimum(small, large)


@pytest.mark.parametrize("max_anchors", [None, 40])
def test_working_in_batches_changes_nothing(monkeypatch, max_anchors):
    X, y, task = samples.tasks(n=400, n_tasks=2)
    whole = MultiTaskLMNN(max_anchors=max_anchors, **STATED).fit(X, y, task=task)
    for module in (shard, working_set):
        monkeypatch.setattr(module, "WORKSPACE_BYTES", 60 * shard.workspace_per_row(4))
    monkeypatch.setattr("mtlmnn._utils.arrays.BATCH_VALUES", 4 * 100)
    cut = MultiTaskLMNN(max_anchors=max_anchors, **STATED).fit(X, y, task=task)
    assert_array_equal(cut.target_neighbors_, whole.target_neighbors_)
    plain.assert_same_optimum(cut, whole)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("data", "settings", "megabytes"),
    [
        ("tasks(n=65_000, d=20, n_classes=26)", "", 300),
        ("tasks(n=1021, d=122, separation=0.3)", "", 100),
        # Its 4 million impostor pairs would take several times the limit.
        ("tasks(n=3000, d=2, n_classes=2, separation=0)", "max_memory=2e6", 15),
    ],
)
def test_peak_memory(data, settings, megabytes):
    grown = output_of(f"""
        import samples
        from mtlmnn import LMNN
        from child import kilobytes
        X, y, _ = samples.{data}
        before = kilobytes("VmRSS")
        LMNN(callback=lambda record: record["round"] == 1, {settings}).fit(X, y)
        print(kilobytes("VmHWM") - before)
    """)
    assert int(grown) < 1000 * megabytes


@pytest.mark.skipif(sys.platform == "win32", reason="there the allocation itself is refused")
def test_a_huge_problem_is_refused_with_the_estimate_and_a_remedy():
    generator = np.random.default_rng(0)
    X, rows = generator.random((6000, 2000), np.float32), np.arange(6000)
    with pytest.raises(MemoryError, match=r"3001 metrics.*about [\d,.]+ GB.*n_components.*gamma=inf"):
        MultiTaskLMNN(gamma=0).fit(X, rows % 2, task=rows // 2)
    with pytest.raises(MemoryError, match=r"2000000 columns.*GB.*TruncatedSVD"):
        LMNN(scale="asinh").fit(sparse.eye(10**5, 2 * 10**6, format="csr"), np.arange(10**5) % 2)
    with pytest.raises(MemoryError, match="fewer queries"):
        kneighbors(np.zeros((10**6, 1)), np.zeros((10**6, 1)), 10**6)


@pytest.fixture
def little_memory(monkeypatch):
    for module in ("_utils.memory", "_fit.plan"):
        monkeypatch.setattr(f"mtlmnn.{module}.memory_limit", lambda: (2e7, "this machine has"))


@pytest.mark.usefixtures("little_memory")
def test_each_advised_remedy_works():
    X, y, task = samples.tasks(n=900, d=60, n_tasks=50)
    with pytest.raises(MemoryError, match="gamma=inf") as refusal:
        MultiTaskLMNN().fit(X, y, task=task)
    advised = int(re.search(r"n_components=(\d+)", str(refusal.value))[1])
    for remedy in ({"n_components": advised}, {"gamma": np.inf}):
        assert MultiTaskLMNN(**remedy).fit(X, y, task=task).dual_gap_ <= 0.2


@pytest.mark.usefixtures("little_memory")
def test_a_search_of_settings_is_refused_before_it_starts(monkeypatch):
    X, y, task = samples.tasks(n=900, d=60, n_tasks=50)
    monkeypatch.delattr("mtlmnn._fit.problem.choose_cleaner")
    with pytest.raises(MemoryError, match="n_components"):
        MultiTaskLMNNClassifierCV(gammas=[1.0, 10.0]).fit(X, y, task=task)


def test_first_rounds_on_a_sample_end_with_a_proof_over_all_rows(monkeypatch):
    X, y, task = samples.tasks(n=900, d=3, separation=0.8)
    whole = MultiTaskLMNN(**STATED).fit(X, y, task=task)
    monkeypatch.setattr("mtlmnn._solver.square.solver.SquareSolver._thinning", lambda _: 4)
    sampled = MultiTaskLMNN(**STATED).fit(X, y, task=task)
    stopped = MultiTaskLMNN(**STATED | {"retarget": 1}, callback=lambda _: True).fit(X, y, task=task)
    assert sampled.history_[0]["n_pairs"] != whole.history_[0]["n_pairs"]
    assert sampled.dual_gap_ <= 0.01
    plain.assert_same_optimum(whole, sampled)
    for model in (sampled, stopped):
        assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)


@pytest.mark.skipif(sys.platform == "win32", reason="there the allocation itself is refused")
def test_very_wide_data_never_forms_a_square_matrix():
    X, y, _ = samples.tasks(n=6, d=500_000, n_classes=2, n_tasks=1)
    model = MultiTaskLMNN(n_neighbors=1).fit(X, y)
    assert np.isfinite(model.transform(X)).all()
    with pytest.raises(MemoryError, match="Use transform"):
        model.get_mahalanobis_matrix()
