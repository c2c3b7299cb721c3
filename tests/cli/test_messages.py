import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import mtlmnn
from child import output_of
from mtlmnn._cli.parser import build_parser, to_flag

FIT = "fit train.csv --no-tune --label kind --task site -o other.npz"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit nowhere.csv --label kind -o other.npz", "nowhere.csv: No such file"),
        ("fit train.csv --label kind", "required: -o"),
        ("fit train.csv -o other.npz", "use --label"),
        ("fit train.csv --label kind -o train.csv", "also an input"),
        ("fit train.csv --label kind -o no/other.npz", "no folder"),
        (f"{FIT} --n-neighbors 0", "Got 0 instead. (see --n-neighbors)"),
        (f"{FIT} --decision lottery", "invalid choice"),
        (f"{FIT} --max-memory lots", "needs a size such as 500M or 2G, not 'lots'"),
        (f"{FIT} --n-components 9", "(see --n-components)"),
        (f"{FIT} --gamma 3=1", "no task '3'"),
        (f"{FIT} --task-per-file", "one way only"),
        (f"{FIT} --tune --n-voters 3", "--tune makes its own choice"),
        (f"{FIT} --decision blend --blend [soft]", "needs JSON"),
        (f"{FIT} --calibration 1,x", "numbers with commas"),
        (f"{FIT} --encoding klingon", "encoding"),
        (f"{FIT} --sep ab", "one character"),
        ("predict train.csv model.npz", "not an mtlmnn model"),
        ("predict model.npz model.npz", "model.npz"),
        ("predict model.npz train.csv -o out.xlsx", ".parquet"),
        ("predict model.npz train.csv -o model.npz", "also an input"),
        ("predict model.npz train.csv --keep nothing", "no column 'nothing'"),
        ("predict model.npz train.csv --task-name 9", "no task '9'"),
        ("evaluate train.csv --label kind --test-fraction 2", "between 0 and 1"),
        ("evaluate train.csv --label kind --hold-out-tasks", "two or more tasks"),
        ("evaluate train.csv --label kind --leave-one-task-out", "two or more tasks"),
        ("evaluate train.csv --label kind --group site --in-order", "not allowed with"),
        ("evaluate train.csv --label kind --methods svm", "boosting, not 'svm'"),
        ("evaluate train.csv --label kind --methods union", "none of these --methods"),
        ("inspect model.npz --plot out.doc", ".png"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(run, model, line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(line)
    assert status != 0 and out == ""
    assert err.startswith("mtlmnn: error: ") and err.count("\n") == 1 and cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("pyarrow", "predict model.npz train.csv -o out.parquet"),
        ("matplotlib", "inspect model.npz --plot out.png"),
    ],
)
def test_a_missing_extra_is_named(run, model, monkeypatch, module, line):
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install 'mtlmnn[" in run(line).err


@pytest.mark.parametrize("command", ["fit", "predict", "transform", "evaluate", "inspect", "demo"])
def test_help(run, command):
    status, out, _ = run(f"{command} --help")
    assert status == 0 and out.startswith(f"usage: mtlmnn {command}")


def test_progress_shows_on_a_terminal(run, frame, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "gap" in run(FIT).err
    assert "rows" in run("predict other.npz train.csv").err


def test_a_reader_that_leaves_early_ends_the_process_quietly(frame, model):
    pd.concat([frame] * 100).to_csv("big.csv", index=False)
    command = [sys.executable, "-m", "mtlmnn", "transform", "model.npz", "big.csv"]
    environment = os.environ | {"PYTHONPATH": str(Path(mtlmnn.__file__).parents[1])}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        assert process.stdout.readline() == b"z1,z2\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_needs_no_scikit_learn():
    printed = output_of("""
        import sys
        from mtlmnn._cli import main
        for words in (["--help"], ["fit", "--help"]):
            try:
                main(words)
            except SystemExit:
                print("sklearn" in sys.modules or "scipy.optimize" in sys.modules)
    """)
    assert "True" not in printed and printed.endswith("False")


def test_help_starts_with_the_few_flags_that_most_fits_need(run):
    first, _, rest = run("fit --help").out.partition("\nmore on the columns:")
    assert set(re.findall(r"--[\w-]+", first)) == {
        *("--help", "--label", "--target", "--task", "--ignore", "--group", "--output")
    }
    assert rest.index("advanced: the LMNN solver") < rest.index("--gamma0")


def test_help_gives_the_true_defaults(run):
    text = " ".join(run("fit --help").out.partition("\nthe model:")[2].split())
    shown = dict(re.findall(r"(--[\w-]+) (?:(?!--).)*?\(default: (\S+)\)", text))
    args = build_parser().parse_args([*FIT.split(), *(f"{flag}={value}" for flag, value in shown.items())])
    found = {name: getattr(args, name) for name in args.settings if to_flag(name) in shown}
    defaults = mtlmnn.MultiTaskLMNNClassifier(random_state=0).get_params()
    defaults["gamma"] = [("", defaults["gamma"])]  # as the flag holds a weight for no task in particular
    has_default = [
        name for name in args.settings if defaults[name] is not None and defaults[name] is not False
    ]
    assert found == {name: defaults[name] for name in has_default}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize(
    ("line", "unbuffered"), [("predict model.npz train.csv", "1"), ("--help", ""), ("--help", "1")]
)
def test_output_that_is_cut_short_gives_status_1(model, line, unbuffered):
    limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100))"
    command = [
        sys.executable,
        "-B",
        "-c",
        f"from mtlmnn._cli import main; {limit}; exit(main())",
        *line.split(),
    ]
    environment = os.environ | {
        "PYTHONPATH": str(Path(mtlmnn.__file__).parents[1]),
        "PYTHONUNBUFFERED": unbuffered,
    }
    with open("out.txt", "wb") as out:
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, env=environment)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "mtlmnn: error: File too large")
