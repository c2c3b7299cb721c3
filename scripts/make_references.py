"""Solve the tests' reference problems with a general conic solver, which shares no code with mtlmnn.

It needs `pip install cvxpy`. Without --add it solves each stored case again, and fails if one differs.
A case that is written into the file by hand, without its answer, gets one.

    python scripts/make_references.py optima
    python scripts/make_references.py optima --add "three tasks" --rows 60 --set "gamma=[1, 5, 20]"
    python scripts/make_references.py pairs --add "many pairs" --rows 30 --set nu=0.5
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np

TESTS = Path(__file__).parents[1] / "tests"
TOLERANCE = 1e-6

Case = dict[str, Any]


def sq_distances(metric: cp.Expression, differences: np.ndarray) -> cp.Expression:
    return cp.sum(cp.multiply(differences @ metric, differences), axis=1)


def minimum(objective: cp.Expression) -> float:
    problem = cp.Problem(cp.Minimize(objective))
    problem.solve(cp.SCS, eps=1e-9, max_iters=200_000)
    if problem.status != cp.OPTIMAL:
        raise SystemExit(f"The solver ended with the status {problem.status}.")
    return float(problem.value)


def solve_optimum(case: Case) -> Case:
    """The problem in docs/methods.md, with Euclidean targets. A case may give each row a `weight`."""
    X, y, task = (np.array(case[name]) for name in ("X", "y", "task"))
    d, weight = X.shape[1], np.array(case.get("weight", np.ones(len(X))))
    shared, *corrections = (cp.Variable((d, d), PSD=True) for _ in range(1 + len(case["gamma"])))
    objective = case["gamma0"] * cp.sum_squares(shared - np.eye(d))
    for t, gamma in enumerate(case["gamma"]):
        pulls, pull_weights, triples, triple_weights = [], [], [], []
        for i in np.flatnonzero(task == t):
            nearest = np.argsort(((X - X[i]) ** 2).sum(axis=1), kind="stable")
            for j in [j for j in nearest if j != i and task[j] == t and y[j] == y[i]][: case["n_neighbors"]]:
                others = (task == t) & (y != y[i])
                pulls.append(X[i] - X[j])
                pull_weights.append(weight[i])
                triples += [(X[i] - X[j], X[i] - other) for other in X[others]]
                triple_weights += list(weight[i] * weight[others])
        metric = shared + corrections[t]
        objective += gamma * cp.sum_squares(corrections[t])
        if pulls:
            objective += np.array(pull_weights) @ sq_distances(metric, np.array(pulls))
        if triples:
            near, far = (sq_distances(metric, side) for side in np.array(triples).swapaxes(0, 1))
            objective += case["push_weight"] * np.array(triple_weights) @ cp.pos(1 + near - far)
    return {
        "objective": minimum(objective),
        "shared_metric": shared.value.round(8).tolist(),
        "task_metrics": [metric.value.round(8).tolist() for metric in corrections],
    }


def solve_pairs(case: Case) -> Case:
    """The problem in docs/methods.md, with and without the semidefinite constraint."""
    X, answers = np.array(case["X"]), {}
    d = X.shape[1]
    differences = [np.subtract(*X[np.transpose(case[name])]) for name in ("similar", "dissimilar")]
    # Columns of unlike scale put the optimum far from 1, where the solver is less exact.
    unit = max(1.0, float(np.mean(differences[1] ** 2)))
    for form, kind in (("psd", {"PSD": True}), ("unconstrained", {"symmetric": True})):
        B, margin = cp.Variable((d, d), **kind), cp.Variable(nonneg=True)
        similar, dissimilar = (sq_distances(B - np.eye(d) / unit, pairs / unit**0.5) for pairs in differences)
        push = cp.mean(cp.pos(margin - dissimilar)) - case["nu"] * margin
        objective = cp.sum_squares(B) / 2 + case["C_S"] * cp.mean(cp.pos(similar)) + case["C_D"] * push
        answers[form] = {
            "objective": unit**2 * minimum(objective),
            "B": (unit * B.value).round(9).tolist(),
            "margin": round(unit**2 * float(margin.value), 7),
        }
    return answers


def draw_rows(args: argparse.Namespace, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping Gaussian classes."""
    y = np.arange(args.rows) % args.classes
    centres = 1.5 * generator.normal(size=(args.classes, args.columns))
    return centres[y] + generator.normal(size=(args.rows, args.columns)), y


def draw_optimum(args: argparse.Namespace, generator: np.random.Generator) -> Case:
    case = {"n_neighbors": 2, "gamma0": 1.0, "gamma": [1.0, 1.0], "push_weight": 1.0} | dict(args.set)
    (X, y), n_tasks = draw_rows(args, generator), len(case["gamma"])
    task = np.arange(args.rows) * n_tasks // args.rows
    X *= generator.uniform(0.5, 2, (n_tasks, args.columns))[task]
    if args.weight_spread:
        case["weight"] = generator.lognormal(0, args.weight_spread, args.rows).round(3).tolist()
    return case | {"X": X.round(6).tolist(), "y": y.tolist(), "task": task.tolist()}


def draw_pairs(args: argparse.Namespace, generator: np.random.Generator) -> Case:
    X, y = draw_rows(args, generator)
    pairs = generator.permutation(np.transpose(np.triu_indices(args.rows, 1)))[: 2 * args.rows]
    alike = y[pairs[:, 0]] == y[pairs[:, 1]]
    case = {"X": X.round(6).tolist(), "similar": pairs[alike].tolist(), "dissimilar": pairs[~alike].tolist()}
    return case | {"C_S": 2.0, "C_D": 3.0, "nu": 0.3} | dict(args.set)


def objectives(case: Case) -> list[float]:
    forms = [case, case.get("psd", {}), case.get("unconstrained", {})]
    return [form["objective"] for form in forms if "objective" in form]


def setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    return name, json.loads(value)


KINDS = {
    "optima": (TESTS / "solver" / "reference_optima.json", draw_optimum, solve_optimum),
    "pairs": (TESTS / "reference_pairs.json", draw_pairs, solve_pairs),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--add", metavar="NAME", help="draw a new case, solve it and append it")
    parser.add_argument("--set", type=setting, action="append", default=[], metavar="FIELD=JSON")
    for name, default in {"rows": 48, "columns": 4, "classes": 3, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--weight-spread", type=float, help="of the logarithms of a new case's row weights")
    args = parser.parse_args()
    path, draw, solve = KINDS[args.kind]
    cases = json.loads(path.read_text())
    if args.add in [case["name"] for case in cases]:
        parser.error(f"there is a case named {args.add!r} already")
    if args.add:
        cases.append({"name": args.add, **draw(args, np.random.default_rng(args.seed))})
    unsolved, worst = [case for case in cases if not objectives(case)], 0.0
    for case in unsolved if args.add else cases:
        stored, answer = objectives(case), solve(case)
        if stored:
            difference = float(np.abs(np.divide(objectives(answer), stored) - 1).max())
            worst = max(worst, difference)
            print(f"{case['name']}: the optimum differs by {difference:.1e} from the stored one")
        else:
            case.update(answer)
            print(f"{case['name']}: solved")
    if unsolved:
        path.write_text(json.dumps(cases) + "\n")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
