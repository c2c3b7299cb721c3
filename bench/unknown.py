"""How well `score_samples` tells unknown classes from known ones, and how many known rows it turns away."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import mtlmnn
from bench import report
from bench.problems import Rows
from bench.rivals import cases

THRESHOLD = 0.05
SIZES = {"gas": (20, 80, 400), "wisdm": (15, 60), "isolet": (416,)}
MAX_TURNS = 6
RIVALS = ("Euclidean", "Euclidean, standardised", "logistic")

Trial = tuple[Rows, Rows, np.ndarray]  # training rows, test rows, and which of those are unknown


def left_out_classes(rows: Rows, size: int, seed: int) -> Iterator[Trial]:
    problem, turns = cases.draw(rows, size, seed), min(rows.y.max() + 1, MAX_TURNS)
    for turn in range(turns):
        train = problem.train[problem.train.y % turns != turn]
        test = problem.test[np.bincount(train.task, minlength=rows.task.max() + 1)[problem.test.task] >= 3]
        yield train, test, test.y % turns == turn


def out_of_scope(folder: Path) -> Trial:
    """The unknown queries have no domain, so all 150 intents are one task."""
    with np.load(folder / "clinc.npz") as arrays:
        X, y, test, unknown = (arrays[name] for name in ("X", "y", "test", "X_unknown"))
    X = np.vstack([X, unknown]).astype(np.float64)
    y = np.append(np.unique(y, return_inverse=True)[1], np.full(len(unknown), -1))
    rows, test = Rows(X, y, np.zeros(len(y), int)), np.append(test, np.ones(len(unknown), bool))
    return rows[~test], rows[test], y[test] < 0


def _mean_distance(train: Rows, test: Rows, scale: np.ndarray | float) -> np.ndarray:
    found = np.zeros(len(test))
    for task in np.unique(test.task):
        own, asked = train.X[train.task == task] / scale, test.task == task
        found[asked] = mtlmnn.kneighbors(own, test.X[asked] / scale, 3)[0].mean(axis=1)
    return found


def measure(train: Rows, test: Rows, unknown: np.ndarray, tuned: bool) -> dict[str, float]:
    model = mtlmnn.MultiTaskLMNNClassifierCV() if tuned else mtlmnn.MultiTaskLMNNClassifier()
    clock = [time.perf_counter()]
    model.fit(train.X, train.y, task=train.task)
    clock.append(time.perf_counter())
    ours = model.score_samples(test.X, task=test.task)
    clock.append(time.perf_counter())
    scaler = StandardScaler().fit(train.X)
    logistic = LogisticRegression(max_iter=300).fit(scaler.transform(train.X), train.y)
    strangeness = (
        _mean_distance(train, test, 1),
        _mean_distance(train, test, scaler.scale_),
        -logistic.predict_proba(scaler.transform(test.X)).max(axis=1),
    )
    return {
        "ours": roc_auc_score(unknown, -ours),
        **{name: roc_auc_score(unknown, own) for name, own in zip(RIVALS, strangeness, strict=True)},
        "known": 100 * np.mean(ours[~unknown] < THRESHOLD),
        "unknown": 100 * np.mean(ours[unknown] < THRESHOLD),
        "fits": (clock[2] - clock[1]) / (clock[1] - clock[0]),
    }


def new_tasks(rows: Rows, size: int, seed: int) -> float:
    """The % of rows turned away from tasks that the model has not seen, a quarter of them at a time."""
    problem, scores = cases.draw(rows, size, seed), []
    for turn in range(4):
        train, test = (
            problem.train[problem.train.task % 4 != turn],
            problem.test[problem.test.task % 4 == turn],
        )
        model = mtlmnn.MultiTaskLMNNClassifier(unseen_task="shared").fit(train.X, train.y, task=train.task)
        scores.append(model.score_samples(test.X, task=test.task))
    return 100 * float(np.mean(np.concatenate(scores) < THRESHOLD))


def _row(case: str, trials: list[dict[str, float]]) -> list[str]:
    mean = {name: np.mean([own[name] for own in trials]) for name in trials[0]}
    areas = (f"{mean[name]:.3f}" for name in ("ours", *RIVALS))
    return [case, *areas, *(f"{mean[name]:.1f}" for name in ("known", "unknown", "fits"))]


def main() -> None:
    parser = report.command_parser("unknown", __doc__)
    parser.add_argument("--sets", nargs="+", choices=[*SIZES, "clinc"], default=["clinc", *SIZES])
    parser.add_argument("--splits", nargs="+", type=int, default=range(3), help="their seeds (0 to 2)")
    parser.add_argument("--tuned", action="store_true", help="use the CV class, which takes much longer")
    args = parser.parse_args()
    for name in args.sets:
        if args.data is None or not (args.data / f"{name}.npz").exists():
            parser.error(f"{name}.npz is needed: give its folder with --data, or choose other --sets")
    warnings.simplefilter("ignore")  # of long tails, and from logistic regression
    found, unseen = {}, {}
    for name in args.sets:
        report.progress(name)
        if name == "clinc":
            found[name] = [measure(*out_of_scope(args.data), args.tuned)]
            continue
        rows = cases.read(args.data, name)
        for size in SIZES[name]:
            trials = (trial for seed in args.splits for trial in left_out_classes(rows, size, seed))
            found[f"{name} {size}"] = [measure(*trial, args.tuned) for trial in trials]
        unseen[name] = float(np.mean([new_tasks(rows, SIZES[name][-1], seed) for seed in args.splits]))
    turned_away = [f"{kind} rows under {THRESHOLD}, %" for kind in ("Known", "Unknown")]
    header = ["Case", "AUC of `score_samples`", *RIVALS, *turned_away, "First call, in fits"]
    title = "Unknown rows, " + ("CV class" if args.tuned else "plain classifier")
    sections = [
        report.table(title, header, [_row(*case) for case in found.items()]),
        report.table("Unseen tasks", ["Data", turned_away[0]], [[k, f"{v:.1f}"] for k, v in unseen.items()]),
    ]
    report.publish(args.output, "unknown-tuned" if args.tuned else "unknown", [found, unseen], sections)


if __name__ == "__main__":
    main()
