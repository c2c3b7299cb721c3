"""A new decision rule is one file and one line, and a new column transform one class."""

import shutil
from pathlib import Path
from textwrap import dedent

import mtlmnn
from child import output_of

# Each text is added to the end of its file.
ADDITIONS = {
    "_rules/farthest.py": """
        from dataclasses import dataclass
        import numpy as np
        from .._utils.arrays import fill_rows
        from .base import Hyperparameter, Rule

        @dataclass(frozen=True, kw_only=True)
        class Farthest(Rule):
            name = "farthest"
            hyperparameters = {"n_voters": Hyperparameter(1, np.inf, (1, 3, 4), is_integer=True)}
            n_voters: int = 3

            def scores(self, queries, state_of):
                found = [
                    (rows, queries.neighbors(task, rows, self.n_voters, self.pooled).codes[:, -1])
                    for task, rows in queries.groups
                ]
                return np.eye(queries.n_classes)[fill_rows(len(queries.X), found)]
    """,
    "_rules/__init__.py": """
        from .farthest import Farthest
        RULES["farthest"] = Farthest
    """,
    "_preprocessing/scalers.py": """
        @dataclass(frozen=True)
        class Root(TRANSFORMS["auto"]):
            name, is_linear = "root", False
            centre: np.ndarray

            @classmethod
            def fit(cls, sample):
                return cls(np.arange(sample.shape[1]) / 8)

            def bend(self, X):
                return np.cbrt(X - self.centre).astype(X.dtype)

        class Linear(TRANSFORMS["auto"]):
            name = "linear"

        TRANSFORMS |= {"root": Root, "linear": Linear}
    """,
}


def test_a_new_rule_and_a_new_transform_reach_every_entry_point(tmp_path):
    package = shutil.copytree(Path(mtlmnn.__file__).parent, tmp_path / "mtlmnn")
    for bundled in Path(mtlmnn.__file__).parents[1].glob("mtlmnn.libs"):  # a wheel's own libgomp
        shutil.copytree(bundled, tmp_path / bundled.name)
    for name, text in ADDITIONS.items():
        with (package / name).open("a") as file:
            file.write(dedent(text))
    printed = output_of(f"""
        import os, pickle, sys
        sys.path.insert(0, {str(tmp_path)!r})
        os.chdir(sys.path[0])
        import numpy as np, pandas as pd
        from numpy.testing import assert_allclose, assert_array_equal
        from mtlmnn import *
        from mtlmnn._cli import main
        import samples

        for shape in ((90, 4), (24, 40)):
            X, y, task = samples.tasks(0, *shape)
            bent = np.cbrt(X - np.arange(X.shape[1]) / 8)
            ours = MultiTaskLMNNClassifier(scale="root", decision="farthest", early_stopping=True)
            plain = MultiTaskLMNNClassifier(scale="linear", decision="farthest", early_stopping=True)
            for model, rows in ((ours, X), (plain, bent)):
                model.fit(rows[6:], y[6:], task=task[6:], X_val=rows[:6], y_val=y[:6], task_val=task[:6])
                model.add_task(rows[:12], y[:12], task=2).partial_fit(rows, y, task=3)
            save(ours, "model.npz")
            third = plain.kneighbors(bent, task=0, return_distance=False)[:, 2]
            for model in (ours, load("model.npz"), pickle.loads(pickle.dumps(ours))):
                assert_array_equal(model.transform(X, task=2), plain.transform(bent, task=2))
                assert_array_equal(model.kneighbors(), plain.kneighbors())
                assert_array_equal(model.predict(X, task=0), np.r_[y[6:], y[:6]][third])

        results = MultiTaskLMNNClassifierCV(cv=2, decision="farthest").fit(X[:, :4], y).cv_results_
        assert {{1, 3, 4}} >= set(results["param_n_voters"][results["param_decision"] == "farthest"]) > {{3}}

        single, expected = LMNN(scale="root").fit(X, y), LMNN().fit(bent, y).pair_distance([bent[:2]])[0]
        assert_allclose([single.pair_distance([X[:2]])[0], single.get_metric()(*X[:2])], expected)
        pd.DataFrame(X[:, :4]).add_prefix("x").assign(y=y).to_csv("rows.csv", index=False)
        print(main("fit rows.csv --label y --scale root --decision farthest -o cli.npz".split()))
    """)
    assert printed.endswith("\n0")
