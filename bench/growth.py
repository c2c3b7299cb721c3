"""Test error of the plain classifier as its training rows grow. It must not rise."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mtlmnn import MultiTaskLMNNClassifier

from . import knn, problems, report
from .problems import Problem, Rows

GENERATED = ("noisy", "generated")
REAL = ("nycflights", "fashion")
SIZES = (10_000, 40_000, 200_000, 1_000_000, 10_000_000)
TEST_ROWS, REFERENCE_ROWS = 10_000, 1_000_000


def noisy(n_rows: int, seed: int = 0) -> Problem:
    """Twenty overlapping classes of three clusters each, in 8 of 50 directions. The others are wide noise."""
    rng = np.random.default_rng(seed)
    centres = 2 * rng.standard_normal((60, 8), dtype=np.float32)
    rotation = np.linalg.qr(rng.normal(size=(50, 50)))[0].astype(np.float32)
    cluster = rng.integers(60, size=TEST_ROWS + n_rows)
    X = rng.standard_normal((len(cluster), 50), dtype=np.float32)
    X[:, :8] += centres[cluster]
    X[:, 8:] *= 1.5
    rows = Rows(X @ rotation, cluster % 20)
    return Problem(rows[TEST_ROWS:], rows[:TEST_ROWS])


def load(name: str, n_rows: int, data: Path) -> Problem:
    if name == "noisy":
        return noisy(n_rows)
    if name == "generated":
        return problems.generate(n_rows, 50, n_test=TEST_ROWS)
    with np.load(data / f"{name}.npz") as arrays:
        rows = Rows(arrays["X"], arrays["y"])
    return Problem(rows[:-TEST_ROWS][:n_rows], rows[-TEST_ROWS:])


def curve(problem: Problem, sizes: list[int]) -> Iterator[list[str]]:
    train, test = problem.train, problem.test
    for size in sorted({min(size, len(train)) for size in sizes}):
        start = time.perf_counter()
        model = MultiTaskLMNNClassifier(copy_X=False).fit(train.X[:size], train.y[:size])
        seconds = time.perf_counter() - start
        own_error = knn.percent_wrong(model.predict(test.X), test.y)
        mapping = model.get_components().T.astype(np.float32)
        metric_error = knn.task_errors({0: mapping}, train[:REFERENCE_ROWS], test).item()
        yield [f"{size:,}", f"{seconds:.3g}", f"{own_error:.2f}", f"{metric_error:.2f}"]


def main() -> None:
    parser = report.command_parser("growth", __doc__)
    parser.add_argument("--problems", nargs="+", choices=GENERATED + REAL)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    args = parser.parse_args()
    if args.data is None and set(args.problems or ()) & set(REAL):
        parser.error("real data needs its folder: give it with --data")
    rows = []
    for name in args.problems or GENERATED + (REAL if args.data else ()):
        for line in curve(load(name, max(args.sizes), args.data), args.sizes):
            rows.append([name, *line])
            report.progress(" ".join(rows[-1]))
    header = ["Problem", "Rows", "Fit, seconds", "Test error, %", "With a fixed reference, %"]
    note = (
        f"The last column scores the metric alone: three neighbours vote among the first {REFERENCE_ROWS:,} "
        f"rows, or all of a smaller set. On {TEST_ROWS:,} test rows, an error of 10% has a standard error "
        "of 0.3."
    )
    report.publish(args.output, "growth", rows, [report.table("Error against rows", header, rows, note)])


if __name__ == "__main__":
    main()
