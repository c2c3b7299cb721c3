"""IdealizedKernel: its quality from labels, its quality and time beside ITML and MMC, and a million pairs."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.metrics import rand_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import mtlmnn
from bench import problems, report
from bench.knn import percent_wrong, vote
from bench.peers import environments
from bench.problems import Problem, Rows
from bench.processes import run_worker
from bench.report import cell
from mtlmnn._knn.targets import nearest_pairs

LOADERS = {
    "iris": datasets.load_iris,
    "wine": datasets.load_wine,
    "cancer": datasets.load_breast_cancer,
    "digits": datasets.load_digits,
}
NAMES = ("noise", *LOADERS, "vowel", "letter", "circles")
WITH_RBF = ("wine", "vowel", "circles")
OURS, PEERS = "IdealizedKernel", ("ITML", "MMC")
# ITML forms all distances between the paired rows.
RACE_ROWS = 2000
SIZES = ((10_000, 100_000), (100_000, 100_000), (100_000, 1_000_000))

Record = dict[str, Any]


def all_rows(name: str, data: Path | None, seed: int) -> Rows:
    if name == "noise":
        X, y = np.random.default_rng(seed).normal(size=(200, 11)), np.arange(200) % 2
        X[:, 0] += 6 * y
        return Rows(X, y)
    if name == "circles":
        return Rows(*datasets.make_circles(400, noise=0.05, factor=0.5, random_state=seed))
    if name == "vowel":
        if data is None:
            raise FileNotFoundError("This problem needs vowel.csv: give its folder with --data.")
        table = pd.read_csv(data / "vowel.csv")
        return Rows(table.drop(columns=["speaker", "vowel"]).to_numpy(), pd.factorize(table["vowel"])[0])
    return Rows(*LOADERS[name](return_X_y=True)) if name in LOADERS else problems.all_rows(name, data)


def halves(name: str, data: Path | None, seed: int) -> Problem:
    rows = all_rows(name, data, seed)
    train, test = train_test_split(np.arange(len(rows)), test_size=0.5, stratify=rows.y, random_state=seed)
    X = rows.X.astype(np.float64)
    if name != "digits":  # its pixels share one unit
        X = StandardScaler().fit(X[train]).transform(X)
    return Problem(Rows(X[train], rows.y[train]), Rows(X[test], rows.y[test]))


def score(problem: Problem, transform: Any) -> tuple[float, float]:
    """On the test rows, the 3-NN error in % and the Rand index of k-means."""
    train, test = transform(problem.train.X), transform(problem.test.X)
    predicted = vote(problem.train.y[mtlmnn.kneighbors(train, test, 3)[1]])
    clusters = KMeans(len(np.unique(problem.train.y)), n_init=10, random_state=0).fit_predict(test)
    return percent_wrong(predicted, problem.test.y), rand_score(problem.test.y, clusters)


def random_pairs(y: np.ndarray, count: int, seed: int) -> dict[str, np.ndarray]:
    """So many pairs of each kind, drawn evenly."""
    rng = np.random.default_rng(seed)
    found: dict[str, list[np.ndarray]] = {"similar": [], "dissimilar": []}
    for alike, parts in zip((True, False), found.values(), strict=True):
        while sum(map(len, parts)) < count:
            a, b = rng.integers(len(y), size=(2, count))
            parts.append(np.stack([a, b], axis=1)[(a != b) & ((y[a] == y[b]) == alike)])
    return {name: np.vstack(parts)[:count] for name, parts in found.items()}


def from_labels(name: str, splits: list[Problem], kernel: str) -> Record:
    report.progress(f"{name}, {kernel} kernel")
    models = [mtlmnn.IdealizedKernel(kernel).fit(p.train.X, p.train.y) for p in splits]
    return {
        "name": name,
        "kernel": kernel,
        "euclidean": [score(p, np.asarray) for p in splits],
        "learned": [score(p, model.transform) for p, model in zip(splits, models, strict=True)],
        "nu": [model.nu_ for model in models],
        "steps": [model.n_iter_ for model in models],
    }


def race(name: str, splits: list[Problem], kind: str, peer_python: Path, time_limit: float) -> Record:
    report.progress(f"{name}, {kind} pairs")
    splits = [Problem(p.train[:RACE_ROWS], p.test[:RACE_ROWS]) for p in splits]
    record: Record = {"name": name, "kind": kind}
    with tempfile.TemporaryDirectory() as folder:
        for number, problem in enumerate(splits):
            X, y = problem.train.X, problem.train.y
            drawn = (
                nearest_pairs(X, y, 3, 1) if kind == "nearest" else random_pairs(y, len(y), number).values()
            )
            # ITML divides by each pair's distance.
            similar, dissimilar = (pairs[(X[pairs[:, 0]] != X[pairs[:, 1]]).any(axis=1)] for pairs in drawn)
            np.savez(Path(folder) / f"{number}.npz", X=X, similar=similar, dissimilar=dissimilar)
        request = {"probe": "race", "folder": folder, "n_splits": len(splits), "time_limit": time_limit}
        for solver in (OURS, *PEERS):
            python = sys.executable if solver == OURS else peer_python
            answer = run_worker("bench.pairs_worker", request | {"solver": solver}, 1, python)
            fits = [
                (fit["seconds"], *score(problem, lambda X, fit=fit: X @ fit["map"]))
                for fit, problem in zip(answer.get("fits", []), splits, strict=False)
            ]
            record[solver] = {"status": answer["status"], "fits": fits}
    return record


def labels_row(record: Record) -> list[str]:
    before, after = np.mean(record["euclidean"], axis=0), np.mean(record["learned"], axis=0)
    return [
        record["name"],
        record["kernel"],
        f"{before[0]:.2f} → {after[0]:.2f}",
        f"{before[1]:.3f} → {after[1]:.3f}",
        ", ".join(map(str, sorted(set(record["nu"])))),
        f"{np.median(record['steps']):.0f}",
    ]


def race_row(record: Record, peer: str) -> list[Any]:
    """Means over the splits that both sides finished."""
    ours, theirs = record[OURS]["fits"], record[peer]["fits"]
    head, count = [record["name"], record["kind"], peer], min(len(ours), len(theirs))
    if not ours or record[peer]["status"] != "done":
        return [*head, 0, *["failed"] * 4]
    mine, other = np.mean(ours[:count], axis=0), np.mean(theirs[:count], axis=0)
    return [
        *head,
        count,
        f"{mine[1]:.1f} / {other[1]:.1f}",
        f"{mine[2]:.3f} / {other[2]:.3f}",
        f"{mine[0]:.2g} / {other[0]:.3g}",
        f"{other[0] / mine[0]:.0f}",
    ]


def growth_row(record: Record) -> list[Any]:
    specs = {
        "rows": ",",
        "pairs": ",",
        "steps": "d",
        "seconds": ".2g",
        "step_seconds": ".2g",
        "peak_mb": ".0f",
    }
    return [cell(record.get(key), spec) for key, spec in specs.items()]


def sections(results: dict[str, list[Record]]) -> list[str]:
    return [
        report.table(
            "From labels, Euclidean → learned",
            ["Data", "Kernel", "3-NN error %", "Rand index", "`nu_`", "Steps"],
            map(labels_row, results["labels"]),
        ),
        report.table(
            "On the same pairs, ours / the peer's",
            ["Data", "Pairs", "Peer", "Splits", "3-NN error %", "Rand index", "CPU seconds", "Times faster"],
            (race_row(record, peer) for record in results["peers"] for peer in PEERS),
        ),
        report.table(
            "Many pairs, 50 columns",
            ["Rows", "Pairs", "Steps", "CPU seconds", "CPU seconds a step", "Peak MB"],
            map(growth_row, results["growth"]),
        ),
    ]


def main() -> None:
    parser = report.command_parser("pairs", __doc__)
    add, parts = parser.add_argument, ["labels", "peers", "growth"]
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--problems", nargs="+", choices=NAMES, default=NAMES)
    add("--splits", type=int, default=10)
    add("--time-limit", type=float, default=5, help="CPU seconds after which no further split is begun")
    add("--envs", type=Path, default=Path(__file__).parent / ".envs", help="for metric-learn's environment")
    add("--legacy-python", default=shutil.which("python3.11"), help="Python 3.10 or 3.11, for metric-learn")
    args = parser.parse_args()
    if args.splits < 1 or args.time_limit <= 0:
        parser.error("--splits and --time-limit must be positive")
    if "peers" in args.parts and args.legacy_python is None:
        parser.error("metric-learn needs Python 3.10 or 3.11: name one with --legacy-python")
    names = [] if args.parts == ["growth"] else args.problems
    try:
        loaded = {name: [halves(name, args.data, seed) for seed in range(args.splits)] for name in names}
    except OSError as error:
        parser.error(str(error))

    results: dict[str, list[Record]] = {part: [] for part in parts}
    for name, splits in loaded.items():
        linear = name != "circles"
        if "labels" in args.parts:
            kernels = ["linear"] * linear + ["rbf"] * (name in WITH_RBF)
            results["labels"] += [from_labels(name, splits, kernel) for kernel in kernels]
        if "peers" in args.parts and linear:
            python = environments.prepare("legacy", args.envs, args.legacy_python)
            results["peers"] += [
                race(name, splits, k, python, args.time_limit) for k in ("nearest", "random")
            ]
    for n_rows, n_pairs in SIZES if "growth" in args.parts else ():
        answer = run_worker(
            "bench.pairs_worker", {"probe": "growth", "n_rows": n_rows, "n_pairs": n_pairs}, 1
        )
        results["growth"].append(answer | {"rows": n_rows, "pairs": n_pairs})
    report.publish(args.output, "pairs", results, sections(results))


if __name__ == "__main__":
    main()
