"""`mtlmnn predict` on a large CSV file, beside the time that pandas takes just to read it."""

import contextlib
import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mtlmnn
from bench import report, timing
from mtlmnn._cli import main as command

CASES = ("full", "rounded", "whole", "tasks", "dirty")
_TITLES = {
    "full": "17 digits",
    "rounded": "4 decimals",
    "whole": "small whole numbers",
    "tasks": "4 decimals, five tasks",
    "dirty": "4 decimals, five tasks, 1% gaps, a column of words",
}
_COLUMNS, _TRAINING_ROWS = 50, 300


def make_table(case: str, n_rows: int) -> tuple[pd.DataFrame, list[str]]:
    """The rows with their label `y`, and the flags that `fit` needs."""
    random = np.random.default_rng(0)
    y = random.integers(3, size=n_rows)
    X = random.normal(size=(n_rows, _COLUMNS)) + 0.5 * random.normal(size=(3, _COLUMNS))[y]
    X = X if case == "full" else (20 * X).astype(int) if case == "whole" else X.round(4)
    table, flags = pd.DataFrame(X).add_prefix("x"), []
    if case == "dirty":
        table = table.mask(random.random(X.shape) < 0.01).assign(x0=random.choice(["red", "blue"], n_rows))
        flags += ["--missing", "median", "--categorical", "x0"]
    if case in ("tasks", "dirty"):
        table["site"] = random.choice(list("abcde"), n_rows)
        flags += ["--task", "site"]
    return table.assign(y=y), flags


def run(*words: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
        if command(list(map(str, words))):
            raise RuntimeError(said.getvalue())


def read_serially(path: Path) -> int:
    """pandas 3.1 shares a named file among threads, but not an open one. Earlier versions never do."""
    with open(path, "rb") as stream:
        return len(pd.read_csv(stream))


def measure(case: str, n_rows: int, repeats: int, folder: Path) -> list[str]:
    table, flags = make_table(case, n_rows)
    train, new, saved, out = (folder / name for name in ("train.csv", "new.csv", "model.npz", "out.csv"))
    table[:_TRAINING_ROWS].to_csv(train, index=False)
    table.drop(columns="y").to_csv(new, index=False)
    run("fit", train, "--label", "y", *flags, "--decision", "vote", "-o", saved)
    model, task = mtlmnn.load(saved), table.get("site")
    calls = {
        "read": lambda: len(pd.read_csv(new)),
        "serial": partial(read_serially, new),
        "command": partial(run, "predict", saved, new, "-o", out),
        "model": partial(model.predict, table.drop(columns=["y", "site"], errors="ignore"), task=task),
    }
    seconds, answers = timing.alternate(calls, repeats)
    same = np.mean(pd.read_csv(out)["prediction"] == answers["model"])
    ratios = (f"{seconds['command'] / seconds[name]:.1f}" for name in ("read", "serial"))
    times = (f"{seconds[name]:.2f}" for name in ("read", "serial", "model", "command"))
    return [_TITLES[case], f"{new.stat().st_size / 1e6:.0f}", *times, *ratios, f"{same:.1%}"]


def start_up(repeats: int) -> list[list[str]]:
    lines = {
        "mtlmnn --help": ["-m", "mtlmnn", "--help"],
        "import sklearn.base": ["-c", "import sklearn.base"],
    }
    calls = {
        name: partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)
        for name, words in lines.items()
    }
    return [[f"`{name}`", f"{own:.2f}"] for name, own in timing.alternate(calls, repeats)[0].items()]


def main() -> None:
    parser = report.command_parser("tables", __doc__)
    parser.add_argument("--cases", nargs="*", default=CASES, choices=CASES)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(case, args.rows, args.repeats, Path(folder)) for case in args.cases]
    header = ["Cells", "MB", "`read_csv`, s", "On one thread, s", "The model alone, s", "`predict`, s"]
    header += ["Ratio", "Ratio to one thread", "Same answers"]
    note = f"pandas {pd.__version__}. The answers are compared with the model's in Python."
    starts = start_up(args.repeats)
    sections = [
        report.table(f"Predicting {args.rows:,} rows of CSV", header, rows, note),
        report.table("Start-up", ["Process", "Seconds"], starts),
    ]
    report.publish(args.output, "tables", {"predict": rows, "start_up": starts}, sections)


if __name__ == "__main__":
    main()
