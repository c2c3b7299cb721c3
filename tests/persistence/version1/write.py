"""Write the version 1 model files beside this script, with their answers: `python write.py`.

Released files stand for users' old models. Run this again only while no release has written version 1.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mtlmnn
from mtlmnn._cli import main

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(36, 3)) + 2 * (np.arange(36) % 3)[:, None]).round(2)
Y = np.array(["007", "hid", "hId"] * 12)
SITE = np.repeat(["north", "south"], 18)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(hue=["red", "blue"] * 18, site=SITE, y=Y)


def answers(model):
    """What a model says about the rows above."""
    if hasattr(model, "steps"):
        return {"predict": model.predict(FRAME, task="north").tolist()}
    keywords = {"task": "north"} if hasattr(model, "tasks_") else {}
    methods = [name for name in ("transform", "predict") if hasattr(model, name)]
    return {name: getattr(model, name)(X[:6] + 0.3, **keywords).tolist() for name in methods}


def write():
    labels = pd.DataFrame({"north": Y, "other": [1, 2, None] * 12})
    models = {
        "lmnn": mtlmnn.LMNN(n_components=2).fit(X, Y),
        "kernel": mtlmnn.IdealizedKernel("rbf", n_components=2).fit(X[:18], Y[:18]),
        "svc": mtlmnn.MultiTaskSVC().fit(X, Y, task=SITE),
        "several_labels": mtlmnn.MultiTaskLMNN(gamma=np.inf).fit(X, labels),
        "classifier": mtlmnn.MultiTaskLMNNClassifier(task_groups={"all": ["north", "south"]})
        .fit(X, Y, task=SITE)
        .add_task(X[:12], Y[:12], task="east", gamma=5),
        "tuned": mtlmnn.MultiTaskLMNNClassifierCV(gamma0s=[1], gammas=[10], cv=2, max_iter=2, tol=1).fit(
            X, Y, task=SITE
        ),
    }
    for name, model in models.items():
        mtlmnn.save(model, HERE / f"{name}.npz")
    with tempfile.TemporaryDirectory() as folder:
        FRAME.to_csv(f"{folder}/train.csv", index=False)
        flags = "--label y --task site --categorical hue --standardize --missing median"
        main(["fit", f"{folder}/train.csv", *flags.split(), "-o", str(HERE / "command_line.npz")])
    models["command_line"] = mtlmnn.load(HERE / "command_line.npz")
    lines = [f'"{name}": {json.dumps(answers(model))}' for name, model in models.items()]
    (HERE / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write()
