"""How the files in 747c2c2/ were written. They stand for users' files, so never write them again.

This ran under that release, with the oldest dependencies that it supports, since newer ones read their
pickles and the reverse does not hold:
`PYTHONPATH=tests/support python tests/released/write_747c2c2.py FOLDER`.
"""

import json
import pickle
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import dask.array as da
from distributed import Client
from sklearn.base import clone

import mtlmnn
import released
from mtlmnn._cli import main


def write_json(path, entries):
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def from_command_line(flags):
    with tempfile.TemporaryDirectory() as folder:
        released.TABLE.to_csv(f"{folder}/train.csv", index=False)
        main(["fit", f"{folder}/train.csv", *f"--label y --task site {flags} -o".split(), f"{folder}/m.npz"])
        return mtlmnn.load(f"{folder}/m.npz")


def write_models(folder):
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, processes=False, **local) as client:
        models = released.fitted_models(client, lambda X: da.from_array(X, (10, -1)))
    models["command_line"] = from_command_line("--categorical hue --standardize --missing median")
    models["command_line_plain"] = from_command_line("--ignore hue")
    for name, model in models.items():
        mtlmnn.save(model, folder / f"{name}.npz")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
    write_json(folder / "answers.json", {name: released.answers(name, own) for name, own in models.items()})

    def store_in_mid_fit(record):
        mtlmnn.save(watched, folder / "in_callback.npz")
        return True

    watched = mtlmnn.MultiTaskLMNNClassifier(callback=store_in_mid_fit)
    watched.fit(released.X, released.Y, task=released.SITE)
    others = {"unfitted": mtlmnn.MultiTaskLMNNClassifier(5), "distance": models["lmnn"].get_metric()}
    for name, other in others.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(other, protocol=4))


def write_checkpoints(folder):
    def interrupt(record):
        if record["round"] == at:
            raise KeyboardInterrupt

    optima = {}
    for name, (model, arguments, keywords) in released.INTERRUPTED.items():
        at = 1 if name == "tuned" else 2
        with suppress(KeyboardInterrupt):
            path = folder / f"{name}.checkpoint"
            clone(model).set_params(checkpoint=path, callback=interrupt).fit(*arguments, **keywords)
        whole = clone(model).fit(*arguments, **keywords)
        optima[name] = {"objective": whole.objective_, "best_params": getattr(whole, "best_params_", None)}
    write_json(folder / "optima.json", optima)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    write_models(folder)
    write_checkpoints(folder)
    write_json(folder / "surface.json", released.surface(released.command_parser()))
