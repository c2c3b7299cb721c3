"""How the files in e86f574/ were written. They stand for users' files, so never write them again.

This ran as `write_747c2c2.py` did, under its own release and the oldest dependencies.
"""

import pickle
import sys
from contextlib import suppress
from pathlib import Path

import dask.array as da
from sklearn.base import clone
from write_747c2c2 import from_command_line, write_json

import mtlmnn
import released_e86f574 as cases
from released import command_parser, surface


def write_models(folder):
    models = cases.fitted_models(lambda X: da.from_array(X, (10, -1)))
    models |= {name: from_command_line(flags) for name, flags in cases.COMMAND_LINE.items()}
    for name, model in models.items():
        mtlmnn.save(model, folder / f"{name}.npz")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
    write_json(folder / "answers.json", {name: cases.answers(name, own) for name, own in models.items()})
    others = {
        "unfitted": mtlmnn.make_table_pipeline(mtlmnn.MultiTaskLMNNClassifier(5), task_column="site"),
        "distance": models["lmnn"].get_metric(),
        "distance_rank": models["lmnn_rank"].get_metric(),
    }
    for name, other in others.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(other, protocol=4))


def write_checkpoints(folder):
    def interrupt(record):
        if record["round"] == 2:
            raise KeyboardInterrupt

    optima = {}
    for name, (model, arguments, keywords) in cases.INTERRUPTED.items():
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
    write_json(folder / "surface.json", surface(command_parser()))
