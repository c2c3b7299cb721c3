"""The regressor beside ordinary ones, a linear mixed model and GPBoost; and its growth with the rows."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gpboost
import numpy as np
from catboost import CatBoostRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import SVR

from bench import report
from bench.problems import Problem, Rows
from bench.rivals.cases import Case, as_frame, categorical_columns, split
from bench.rivals.systems import MAX_SVC_ROWS, as_numbers
from mtlmnn import MultiTaskKernelRegressor

CASES = [
    Case("ames", 40),
    Case("ames", 60, new=True),
    Case("bikes", 300),
    Case("chemistry", 10),
    Case("computers", 8),
    Case("maize", 60),
    Case("tablets", 80),
    Case("salary", 150),
    Case("school", 15),
    Case("school", 200),
]
ONE_UNIT = ("computers", "tablets")
SIZES = (1000, 2500, 2600, 5000, 10_000, 100_000, 1_000_000)
OURS = "regressor"
# The mixed model has random slopes up to this many columns. Past it, their variances take minutes to fit.
MAX_RANDOM_SLOPES = 20

System = Callable[[], Any]


def mixed_model(X: np.ndarray, train: Rows, queries: np.ndarray, test: Rows, has_slopes: bool) -> np.ndarray:
    """Fixed effects for all columns, or their leading components, and a random intercept for each task."""
    pca = PCA(min(X.shape[1], len(X) // 4), svd_solver="covariance_eigh").fit(X)
    is_kept = pca.explained_variance_ratio_ > 1e-8
    fixed, asked = (np.c_[np.ones(len(rows)), pca.transform(rows)[:, is_kept]] for rows in (X, queries))
    slopes = {"group_rand_coef_data": X, "ind_effect_group_rand_coef": [1] * X.shape[1]} if has_slopes else {}
    model = gpboost.GPModel(group_data=train.task, matrix_inversion_method="cholesky", **slopes)
    model.fit(train.y, fixed)
    slopes = {"group_rand_coef_data_pred": queries} if has_slopes else {}
    return model.predict(X_pred=asked, group_data_pred=test.task, **slopes)["mu"]


def boosted_mixed_model(X: np.ndarray, train: Rows, queries: np.ndarray, test: Rows) -> np.ndarray:
    """GPBoost with a random intercept for each task. A fifth of the rows choose the number of rounds."""

    def fit(rows: slice, n_rounds: int, validates: bool) -> gpboost.Booster:
        effects, data = gpboost.GPModel(group_data=train.task[rows]), gpboost.Dataset(X[rows], train.y[rows])
        options = {}
        if validates:
            effects.set_prediction_data(group_data_pred=train.task[:n_held])
            held = gpboost.Dataset(X[:n_held], train.y[:n_held], reference=data)
            options = {"valid_sets": held, "early_stopping_rounds": 20, "verbose_eval": False}
        # These did best of five settings on other splits. Without the line search it stops far too early.
        settings = {"learning_rate": 0.1, "line_search_step_length": True, "metric": "mse"}
        settings |= {"max_depth": 5, "min_data_in_leaf": 10, "verbose": -1}
        return gpboost.train(settings, data, n_rounds, gp_model=effects, **options)

    n_held = len(X) // 5
    booster = fit(slice(None), fit(slice(n_held, None), 500, True).best_iteration, False)
    return booster.predict(queries, group_data_pred=test.task)["response_mean"]


def systems_for(case: Case, problem: Problem, categorical: list[int]) -> dict[str, System]:
    """Ours gives means and standard deviations. The others, which get a standardised y, give means."""
    train, test = problem.train, problem.test
    known, asked = as_numbers(problem, categorical, case.name in ONE_UNIT)
    frames = [as_frame(rows, categorical) for rows in (train, test)]
    flags = np.eye(n_tasks := max(train.task.max(), test.task.max()) + 1, n_tasks * (not case.new))

    def ours() -> tuple[np.ndarray, np.ndarray]:
        model = MultiTaskKernelRegressor(task_column="task", unseen_task="shared").fit(frames[0], train.y)
        return model.predict(frames[1], return_std=True)

    def pooled(model: Any) -> np.ndarray:
        return model.fit(np.c_[known, flags[train.task]], train.y).predict(np.c_[asked, flags[test.task]])

    def catboost() -> np.ndarray:
        names = [f"x{column}" for column in categorical] + ["task"] * (not case.new)
        X, queries = (
            frame.drop(columns=["task"] * case.new).fillna(dict.fromkeys(names, "gap")) for frame in frames
        )
        quiet = {"verbose": 0, "allow_writing_files": False}
        model = CatBoostRegressor(400, cat_features=names, max_ctr_complexity=1, **quiet)
        return model.fit(X, train.y).predict(queries)

    d, rows = known.shape[1], (known, train, asked, test)
    grid = {"C": [0.3, 3, 30], "gamma": [0.03 / d, 0.3 / d, 1 / d]}
    systems = {
        OURS: ours,
        "mixed model": partial(mixed_model, *rows, d <= MAX_RANDOM_SLOPES),
        "GPBoost": partial(boosted_mixed_model, *rows),
        "ridge": partial(pooled, RidgeCV(np.logspace(-4, 4, 17))),
        "SVR": partial(pooled, GridSearchCV(SVR(), grid, cv=KFold(3))),
        "extra trees": partial(pooled, ExtraTreesRegressor(random_state=0)),
        "boosting": partial(pooled, HistGradientBoostingRegressor(random_state=0)),
        "CatBoost": catboost,
    }
    return {name: system for name, system in systems.items() if name != "SVR" or len(train) <= MAX_SVC_ROWS}


def measure(system: System, y: np.ndarray) -> dict[str, float]:
    """The loss, 100 (1 - R^2); seconds on the clock and on the CPU; and for ours the intervals' cover."""
    start, cpu_start = time.perf_counter(), time.process_time()
    answer = system()
    result = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
    if isinstance(answer, tuple):
        answer, deviations = answer
        result["cover"] = 100 * float(np.mean(np.abs(answer - y) <= 1.645 * deviations))
    return result | {"loss": 100 * (1 - r2_score(y, answer))}


def run_case(folder: Path, case: Case, n_splits: int) -> dict[str, dict[str, float]]:
    with np.load(folder / f"{case.name}.npz") as arrays:
        X, y, task = arrays["X"].astype(np.float64), arrays["y"].astype(np.float64), arrays["task"]
    task, runs = np.unique(task, return_inverse=True)[1], []
    for seed in range(n_splits):
        train, test = split(Rows(X, np.zeros(len(y), int), task), case.size, seed, case.new)
        rows = Rows(X, (y - y[train].mean()) / y[train].std(), task)
        systems = systems_for(case, Problem(rows[train], rows[test]), categorical_columns(folder, case.name))
        runs.append({name: measure(system, rows.y[test]) for name, system in systems.items()})
    report.progress(str(case))
    means = {
        name: {key: np.mean([run[name][key] for run in runs]) for key in own} for name, own in runs[0].items()
    }
    return means | {"size": {"rows": len(train)}}


def run_size(n_rows: int) -> dict[str, dict[str, float]]:
    """Friedman's first function in 20 columns, with a slope and an intercept for each of 20 tasks."""
    generator, total = np.random.default_rng(0), 10_000 + n_rows
    X, task = generator.random((total, 20)), generator.integers(20, size=total)
    slopes, intercepts = 2 * np.random.default_rng(1).normal(size=(2, 20))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 5 * X[:, 4]
    y += (10 + slopes[task]) * X[:, 3] + intercepts[task]
    rows = Rows(X, y + generator.normal(size=total), task)
    train, test = rows[10_000:], rows[:10_000]
    X, queries, model = train.X, test.X, MultiTaskKernelRegressor()
    boosting = HistGradientBoostingRegressor(categorical_features=[20], random_state=0)
    systems = {
        OURS: lambda: model.fit(X, train.y, task=train.task).predict(queries, task=test.task),
        "mixed model": partial(mixed_model, X, train, queries, test, False),
        "GPBoost": partial(boosted_mixed_model, X, train, queries, test),
        "boosting": lambda: boosting.fit(np.c_[X, train.task], train.y).predict(np.c_[queries, test.task]),
        "with std": lambda: model.predict(queries, task=test.task, return_std=True),
        "true function": lambda: y[:10_000],
    }
    results = {name: measure(system, test.y) for name, system in systems.items()}
    report.progress(f"{n_rows:,} rows")
    return results


def case_tables(results: dict[str, Any]) -> list[str]:
    names = [name for name in next(iter(results.values()), ()) if name != "size"]

    def cells(own: dict[str, Any], key: str, spec: str) -> list[str]:
        return [report.cell(own.get(name, {}).get(key), spec) for name in names]

    losses = [
        [case, f"{own['size']['rows']:,}", *cells(own, "loss", ".2f"), f"{own[OURS]['cover']:.1f}"]
        for case, own in results.items()
    ]
    seconds = [[case, *cells(own, "cpu", ".2f")] for case, own in results.items()]
    return [
        report.table("Loss, 100 (1 − R²)", ["case", "rows", *names, "our 90% intervals hold, %"], losses),
        report.table("CPU seconds to fit and predict", ["case", *names], seconds),
    ]


def size_table(results: dict[int, Any]) -> str:
    names = [OURS, "mixed model", "GPBoost", "boosting"]
    rows = [
        [
            f"{n_rows:,}",
            *(f"{own[name]['seconds']:.1f} s, {own[name]['loss']:.2f}" for name in names),
            f"{own['true function']['loss']:.2f}",
            f"{own['with std']['seconds']:.1f} s, {own['with std']['cover']:.1f}%",
        ]
        for n_rows, own in results.items()
    ]
    header = ["rows", *names, "true function", "our first `return_std`, and its cover"]
    return report.table("Seconds to fit and to predict 10,000 rows, and the loss", header, rows)


def main() -> None:
    parser = report.command_parser("amounts", __doc__)
    parser.add_argument("--sets", nargs="*", default=[case.name for case in CASES], help="data sets to run")
    parser.add_argument("--sizes", nargs="*", type=int, default=SIZES, help="numbers of generated rows")
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = {str(case): run_case(args.data, case, args.splits) for case in CASES if case.name in args.sets}
    sizes = {n_rows: run_size(n_rows) for n_rows in args.sizes}
    results = {"cases": cases, "sizes": sizes}
    report.publish(args.output, "amounts", results, [*case_tables(cases), size_table(sizes)])


if __name__ == "__main__":
    main()
