"""What each value of `scale` does to the columns."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import samples
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, load, save
from mtlmnn.datasets import load_isolet

FIXED = {"gamma0": np.inf, "gamma": np.inf}


def factors(X, scale="auto"):
    model = MultiTaskLMNN(scale=scale, **FIXED).fit(X, np.arange(len(X)) % 2)
    return model.scale_, model.get_components().diagonal()


@cache
def tables():
    generator, digits = np.random.default_rng(0), load_digits().data
    normal, flags = generator.normal(size=(400, 64)), generator.random((400, 3)) < [0.5, 0.3, 0.03]
    faint_edge = np.c_[16 * digits, 3 * (np.arange(len(digits)) < 2)]
    return {
        "ages and flags": ("per column", np.c_[np.round(55 + 10 * normal[:, 0]), flags]),
        "amounts and grades": ("per column", np.c_[40 * normal[:, :2], generator.integers(5, size=400)]),
        "ranges apart": ("per column", [170, 2] + normal[:, :2] * [10, 0.5]),
        "gross units": ("per column", normal[:, :3] * [1, 1, 1000]),
        "one-hot beside an amount": (
            "per column",
            np.c_[np.eye(100)[np.arange(400) % 100], 1e3 * normal[:, 0]],
        ),
        "pixels": ("uniform", digits),
        "few rows of pixels": ("uniform", digits[:40]),
        "pixels with a faint edge": ("uniform", faint_edge),
        "components of pixels": ("uniform", PCA(45).fit_transform(digits)),
        "components of speech": ("uniform", load_isolet().data[:1500]),
        "components that were not centred": ("uniform", load_isolet().data[:500] + 50 * (np.arange(169) < 3)),
        "embeddings": ("uniform", normal * generator.uniform(1, 3, 64) + 3 * generator.normal(size=64)),
        "embeddings with a dead column": ("uniform", np.c_[normal, 1e-7 * normal[:, 0]]),
        "flags that are the widest": ("uniform", np.c_[flags, normal[:, :8] * np.geomspace(0.05, 1, 8)]),
        "one-hot": ("uniform", flags.astype(float)),
    }


@pytest.mark.parametrize("name", tables())
def test_auto_evens_out_mixed_tables_alone(name):
    expected, X = tables()[name]
    choice, scale = factors(X)
    assert choice == expected == factors(X * 1e-3)[0]
    if expected == "uniform":
        assert_allclose(scale, scale[0])
    else:
        ranges = np.ptp(X, axis=0) * scale
        assert ranges.max() < 10 * ranges.min()


def test_a_rare_column_in_huge_units_is_shrunk_alone():
    X = load_digits().data
    X[::50, 0] = 123_456
    choice, scale = factors(X)
    assert choice == "per column"
    assert_allclose(scale[1:], scale[1])
    assert 123_456 * scale[0] < 16 * scale[1]


def test_standard_gives_every_column_one_deviation():
    X = np.c_[samples.tasks()[0] * [1, 2, 1e-5, 3], np.arange(120) < 9, np.full(120, 0.1)]
    choice, scale = factors(X, "standard")
    assert choice == "standard"
    assert_allclose((X * scale).std(axis=0)[:5], (X * scale).std(axis=0)[0])
    assert np.isfinite(scale).all()


def skewed(sign=1):
    X, y, _ = samples.tasks(n=900, d=6, n_classes=6)
    return sign * np.exp(1.5 * X), y


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.filterwarnings("ignore:.*long tails")
def test_asinh_undoes_a_long_tail_on_either_side(sign):
    X, y = skewed(sign)
    linear, bent, ideal = (
        MultiTaskLMNNClassifier(scale=scale).fit(rows[:450], y[:450]).score(rows[450:], y[450:])
        for scale, rows in (("standard", X), ("asinh", X), ("auto", np.log(sign * X)))
    )
    assert bent > max(linear + 0.02, ideal - 0.04)


def test_the_matrices_of_asinh_apply_to_the_transformed_columns(tmp_path):
    X, y = skewed()
    table = pd.DataFrame(X).add_prefix("x").assign(site=np.arange(900) % 2)
    save(MultiTaskLMNN(scale="asinh", task_column="site").fit(table, y), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    columns = model.transform_columns(table)
    assert model.scale_ == "asinh"
    assert_array_equal(np.argsort(columns, axis=0), np.argsort(X, axis=0))
    shifts = model.transform(table.assign(site=1)) - columns @ model.get_components(1).T
    assert_allclose(np.ptp(shifts, axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("scale", ["auto", "standard", None])
def test_the_other_scales_are_linear(scale):
    X, y, _ = samples.tasks()
    model = LMNN(scale=scale).fit(X, y)
    assert_array_equal(model.transform_columns(X), X)
    assert_allclose(model.transform(X), X @ model.components_.T, atol=1e-12)


@pytest.mark.parametrize("scale", ["standard", "asinh"])
def test_no_column_s_unit_or_origin_matters(scale):
    X, y = skewed()
    moved = X * [1, 1e6, 1e-6, 3, 1, 1] + [0, 0, 0, 0, 50, 0]
    first, second = (
        MultiTaskLMNNClassifier(scale=scale).fit(rows[::5], y[::5]).predict(rows) for rows in (X, moved)
    )
    assert np.mean(first == second) > 0.995
