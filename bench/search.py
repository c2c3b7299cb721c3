"""Time exact search against faiss and SciPy's k-d tree, and one-row prediction against scikit-learn."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import KNeighborsClassifier

import mtlmnn
from bench import problems, report
from bench.report import cell, table, verdict
from bench.timing import alternate

SHAPES = ((50_000, 16, 4.0), (50_000, 50, 2.3), (20_000, 169, 1.8))  # rows, columns, the ratio aimed at
N_NEIGHBORS = 3


def compare_search(n_rows: int, n_features: int, n_queries: int, repeats: int) -> dict[str, Any]:
    # One Gaussian cloud leaves nothing to prune.
    rng = np.random.default_rng(0)
    X, queries = (rng.standard_normal((n, n_features), dtype=np.float32) for n in (n_rows, n_queries))
    left, right, product = rng.standard_normal((3, 2048, 2048), dtype=np.float32)
    calls = {
        "ours": lambda: mtlmnn.kneighbors(X, queries, N_NEIGHBORS)[1],
        "faiss": lambda: faiss.knn(queries, X, N_NEIGHBORS)[1],
        "sgemm": lambda: np.matmul(left, right, out=product),
    }
    seconds, answers = alternate(calls, repeats)
    ours, theirs = (
        np.linalg.norm(X[answers[name]].astype(np.float64) - queries[:, None], axis=2)
        for name in ("ours", "faiss")
    )
    sgemm_rate = 2 * len(left) ** 3 / seconds["sgemm"]
    return {
        "rows": n_rows,
        "columns": n_features,
        "queries": n_queries,
        "seconds": seconds,
        "sgemm_gflops": sgemm_rate / 1e9,
        "share_of_sgemm": 2 * n_rows * n_queries * n_features / seconds["ours"] / sgemm_rate,
        "same_answer": float(np.mean((answers["ours"] == answers["faiss"]).all(axis=1))),
        "ours_farther": int((ours > np.sort(theirs, axis=1) * (1 + 1e-12)).any(axis=1).sum()),
    }


def _prunable(data: Path | None, n_queries: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for d in range(2, 9, 2):
        X = np.random.default_rng(0).standard_normal((100_000 + n_queries, d), dtype=np.float32)
        yield "Gaussian", X[n_queries:], X[:n_queries]
    for name in ("digits", "isolet", *(("letter", "coil", "banking") if data else ())):
        problem = problems.load(name, data)
        yield name, problem.train.X, problem.test.X
    for name in ("landmine", "gas") if data else ():
        with np.load(data / f"{name}.npz") as arrays:
            X = np.random.default_rng(0).permutation(arrays["X"])
        yield name, X[: len(X) * 7 // 10], X[len(X) * 7 // 10 :]


def compare_pruning(name: str, X: np.ndarray, queries: np.ndarray, repeats: int) -> dict[str, Any]:
    """Every time includes building. All three use every core."""
    X, queries = (np.ascontiguousarray(own, np.float32) for own in (X, queries))
    calls = {
        "ours": lambda: mtlmnn.kneighbors(X, queries, N_NEIGHBORS)[0],
        "cKDTree": lambda: cKDTree(X).query(queries, N_NEIGHBORS, workers=-1)[0],
        "faiss": lambda: faiss.knn(queries, X, N_NEIGHBORS),
    }
    seconds, answers = alternate(calls, repeats)
    same = np.allclose(answers["ours"], answers["cKDTree"], rtol=1e-6, atol=0)
    return {"name": name, "shape": X.shape, "queries": len(queries), "seconds": seconds, "same": same}


def _pruning_row(result: dict[str, Any]) -> list[object]:
    ours, *others = result["seconds"].values()
    return [
        "{}, {:,} × {}".format(result["name"], *result["shape"]),
        *map(cell, (ours, *others, min(others) / ours)),
        verdict(ours <= min(others)),
        verdict(result["same"]),
    ]


def compare_one_row(repeats: int) -> dict[str, float]:
    """Median seconds a call. Ours starts from the raw row; scikit-learn's is transformed beforehand."""
    isolet, task = problems.load("isolet-tasks"), 1
    train = isolet.train
    model = mtlmnn.MultiTaskLMNNClassifier(random_state=0).fit(train.X, train.y, task=train.task)
    own, queries = train.by_task()[task], isolet.test.by_task()[task].X[:300]
    theirs = KNeighborsClassifier(N_NEIGHBORS).fit(model.transform(own.X, task=task), own.y)
    transformed = model.transform(queries, task=task)
    calls = {
        "ours": lambda: [model.predict(row, task=task) for row in queries[:, None]],
        "scikit-learn": lambda: [theirs.predict(row) for row in transformed[:, None]],
    }
    return {name: seconds / len(queries) for name, seconds in alternate(calls, repeats)[0].items()}


def _search_row(result: dict[str, Any], aim: float) -> list[object]:
    ours, theirs = result["seconds"]["ours"], result["seconds"]["faiss"]
    return [
        f"{result['rows']:,} × {result['columns']}",
        *map(cell, (ours, theirs, theirs / ours, aim)),
        verdict(theirs / ours >= aim),
        f"{result['share_of_sgemm']:.0%} of {result['sgemm_gflops']:.0f} GFLOP/s",
        f"{result['same_answer']:.2%}",
        result["ours_farther"],
    ]


def main() -> None:
    parser = report.command_parser("search", __doc__)
    cases = ("faiss", "pruning", "one-row")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--queries", type=int, default=10_000)
    args = parser.parse_args()

    results: dict[str, Any] = {
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS"),
        "faiss": faiss.__version__,
    }
    sections = []
    if "faiss" in args.cases:
        results["search"] = [compare_search(n, d, args.queries, args.repeats) for n, d, _ in SHAPES]
        header = ["Rows", "Ours, s", "faiss, s", "Times faster", "Aim", "Met", "Our share of sgemm"]
        rows = [
            _search_row(result, shape[2]) for result, shape in zip(results["search"], SHAPES, strict=True)
        ]
        title = f"Exact {N_NEIGHBORS}-NN for {args.queries:,} queries"
        note = "The last column counts queries for which faiss found a row that is nearer in float64."
        sections.append(table(title, [*header, "Same answer", "Ours farther"], rows, note))
    if "pruning" in args.cases:
        results["pruning"] = [
            compare_pruning(*own, args.repeats) for own in _prunable(args.data, args.queries)
        ]
        header = ["Rows", "Ours, s", "cKDTree, s", "faiss, s", "Times faster", "Met", "cKDTree's distances"]
        sections.append(table("Real and narrow rows", header, list(map(_pruning_row, results["pruning"]))))
    if "one-row" in args.cases:
        results["one_row"] = compare_one_row(args.repeats)
        ours, theirs = results["one_row"].values()
        header = ["Ours, µs", "KNeighborsClassifier, µs", "No slower"]
        row = [f"{1e6 * ours:.0f}", f"{1e6 * theirs:.0f}", verdict(ours <= theirs)]
        sections.append(table("Predicting one row of Isolet", header, [row]))
    report.publish(args.output, "search", results, sections)


if __name__ == "__main__":
    main()
