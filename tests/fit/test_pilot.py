"""Large tasks learn the metric that chooses their targets on a sample of their rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plain
import samples
from mtlmnn import LMNN, MultiTaskLMNN
from mtlmnn._knn.targets import find_targets_among
from mtlmnn._knn.task_rows import TaskRows


@pytest.mark.parametrize("kind", [LMNN, MultiTaskLMNN])
def test_many_rows_do_not_teach_a_metric_of_noise(kind):
    generator, n = np.random.default_rng(0), 150_000
    cluster = generator.integers(12, size=n)
    X = 1.5 * generator.standard_normal((n, 20), np.float32)
    X[:, :4] = X[:, :4] / 1.5 + 2 * generator.standard_normal((12, 4))[cluster]
    weights = np.diag(kind(max_anchors=5000).fit(X, cluster % 4).get_mahalanobis_matrix())
    assert weights[4:].mean() < 0.15 * weights[:4].mean()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.integers(1, 40), st.booleans())
def test_targets_are_the_nearest_of_their_class_in_the_sample(seed, size, is_mapped):
    generator = np.random.default_rng(seed)
    X, y = generator.normal(size=(40, 3)), generator.integers(3, size=40)
    task, mapping = (
        TaskRows.from_labels(np.arange(40), y),
        generator.normal(size=(3, 3)) if is_mapped else None,
    )
    anchors, sample = (np.sort(generator.choice(40, n, replace=False)).astype(np.int32) for n in (15, size))
    targets, squares = find_targets_among(X, task, anchors, sample, mapping, 2, 1)

    points, labels = (X @ mapping.T if is_mapped else X)[task.rows], y[task.rows]
    for anchor, found, found_squares in zip(anchors, targets, squares, strict=True):
        candidates = sample[(labels[sample] == labels[anchor]) & (sample != anchor)]
        distances = ((points[candidates] - points[anchor]) ** 2).sum(axis=1)
        nearest, missing = np.argsort(distances)[:2], max(2 - len(candidates), 0)
        assert found.tolist() == [*candidates[nearest], *[-1] * missing]
        assert found_squares == pytest.approx([*distances[nearest], *[0] * missing])


@pytest.mark.parametrize("options", [{}, {"retarget": 2}, {"gamma0": np.inf}, {"n_components": 2}])
def test_after_the_pilot_the_proof_covers_all_rows_of_large_and_small_tasks(monkeypatch, options):
    monkeypatch.setattr("mtlmnn._fit.problem.pilot_size", lambda *_: 100)
    X, y, _ = samples.tasks(n=600, d=3, separation=0.8)
    task = np.arange(600) < 40
    model = MultiTaskLMNN(scale=None, tol=0.01, **options).fit(X, y, task=task)
    assert model.dual_gap_ <= 0.01
    assert len(np.unique(model.target_neighbors_[~task])) > 400
    if "n_components" not in options:
        assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)


def test_a_fit_with_a_pilot_goes_on_from_its_checkpoint(monkeypatch, tmp_path):
    def interrupt(record):
        if record["round"] == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("mtlmnn._fit.problem.pilot_size", lambda *_: 100)
    X, y, task = samples.tasks(n=900, d=3, separation=0.8)
    whole = MultiTaskLMNN(tol=1e-3).fit(X, y, task=task)
    model = MultiTaskLMNN(tol=1e-3, checkpoint=tmp_path / "state", callback=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y, task=task)
    model.set_params(callback=None).fit(X, y, task=task)
    np.testing.assert_array_equal(model.target_neighbors_, whole.target_neighbors_)
    assert model.objective_ == pytest.approx(whole.objective_, rel=2e-3)


def test_sampled_anchors_of_a_large_task_take_their_targets_from_one_sample(monkeypatch):
    for name, value in {"_PILOT_ROWS": 500, "_SAMPLE_ROWS": 200, "_PILOT_ROWS_PER_CLASS": 1}.items():
        monkeypatch.setattr(f"mtlmnn._fit.units.{name}", value)
    X, y, _ = samples.tasks(n=3000, d=3, separation=0.8)
    model = MultiTaskLMNN(max_anchors=1000, retarget=2).fit(X, y)
    anchors = np.flatnonzero(model.target_neighbors_[:, 0] >= 0)
    assert (len(anchors), model.dual_gap_ <= model.tol) == (1000, True)
    assert 150 < len(np.unique(model.target_neighbors_[anchors])) <= 200
    assert (y[model.target_neighbors_[anchors]] == y[anchors, None]).all()
