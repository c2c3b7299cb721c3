"""The classifier that chooses its own settings on validation rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy.stats import rankdata
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils._param_validation import Interval

from ._classifier import MultiTaskLMNNClassifier
from ._data.labels import Labelled
from ._data.reading import require_classes
from ._estimator.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL
from ._fit.checkpoint import Checkpoint
from ._fit.problem import Options, Problem, Weights
from ._fit.validation import Split, hold_out
from ._fit.weights import read_weights, require_known_groups
from ._model.metric import Metrics
from ._model.reference import Rule
from ._system.archive import StrPath
from ._system.arrays import Array

# Without `cv`, as many of five folds are used as it takes to validate on this many labels.
_ENOUGH_LABELS = 750


class MultiTaskLMNNClassifierCV(MultiTaskLMNNClassifier):
    """The classifier, choosing its weights, stopping round, `n_voters` and `decision` by validation.

    It walks the grid of weights, each fit going on from the last. It then follows a fresh fit with the best
    weights round by round, and refits on all rows. `best_params_` can be passed to `MultiTaskLMNNClassifier`.

    Parameters
    ----------
    gamma0s, gammas : sequences of float
        The weights to try.
    cv : int, splitter, iterable of (train, test) rows, or None
        An int gives folds within each task and class, or of whole `groups` if `fit` gets them. None uses
        as many of five such folds as it takes to validate on 750 rows.
    scoring : str, callable or None
        A scikit-learn scorer; accuracy if None.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = MultiTaskLMNNClassifierCV(cv=2).fit(*load_iris(return_X_y=True))
    >>> sorted(model.best_params_)
    ['decision', 'gamma', 'gamma0', 'max_iter', 'n_voters']
    """

    __metadata_request__fit: ClassVar = {"task": True, "groups": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MultiTaskLMNNClassifier._parameter_constraints,
        "gamma0s": ["array-like"],
        "gammas": ["array-like"],
        "cv": [Interval(Integral, 2, None, closed="left"), "cv_object"],
    }

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        gamma0s: Sequence[float] = (20.0, 2.0),
        gammas: Sequence[float] = (1000.0, 30.0, 1.0),
        cv: Any = None,
        scoring: Any = None,
        push_weight: float = 1.0,
        scale: str | None = "auto",
        retarget: int = 1,
        tol: float = TOL,
        max_iter: int = 100,
        task_column: str | int | None = None,
        task_groups: Mapping[Any, Any] | None = None,
        reference: str = "own",
        unseen_task: str = "error",
        n_components: int | None = None,
        max_anchors: int | None = MAX_ANCHORS,
        max_memory: int = MAX_MEMORY,
        checkpoint: StrPath | None = None,
        client: Any = None,
        n_jobs: int | None = -1,
        verbose: int = 0,
        callback: Callable[[dict[str, Any]], Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        task: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        task_val: Any = None,
    ) -> "MultiTaskLMNNClassifierCV":
        """Search, then refit on all rows. Validation rows, if given, replace `cv` and join the refit."""
        with self._fitting():
            data = self._placement.read(self, X, y, task, reset=True)
            require_classes(data)
            options = self._own_options(data, None)
            if X_val is None and y_val is None and task_val is None:
                splits = list(self._splits(data, groups, options.seed))
            elif self.cv is not None or groups is not None:
                raise ValueError("Give either validation rows, or cv and groups, not both.")
            else:
                data, split = self._with_validation_rows(data, X_val, y_val, task_val)
                splits = [split]
            self._added_gammas = {}
            checkpoint = self._open_checkpoint(data)
            self._search(splits, options, checkpoint)
            settings = replace(options.settings, max_iter=self.best_params_["max_iter"])
            problem = Problem(data, self._weights(data), replace(options, settings=settings))
            self._learn(data, problem, warn=settings.max_iter == self.max_iter, checkpoint=checkpoint)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, *, task: Any = None) -> Any:
        """Go on with the chosen settings. A first call chooses them on its own rows."""
        if not hasattr(self, "best_params_"):
            self.fit(X, y, task=task)
            del self._metrics
        return super().partial_fit(X, y, classes, task=task)

    def _splits(self, data: Labelled, groups: Any, seed: int) -> Iterator[Split]:
        n = len(data.X)
        if groups is not None and len(groups) != n:
            raise ValueError(f"X has {n} rows, but groups has {len(groups)}.")
        if groups is None and (self.cv is None or isinstance(self.cv, Integral)):
            folds = int(self.cv or 5)
            used = self.cv or min(folds, math.ceil(_ENOUGH_LABELS * folds / (data.labels >= 0).sum()))
            masks = [hold_out(data, fold / folds, (fold + 1) / folds, seed) for fold in range(used)]
            yield from (Split.from_mask(data, held) for held in [m for m in masks if m.any()] or masks)
            return
        splitter = self.cv
        if self.cv is None or isinstance(self.cv, Integral):
            splitter = GroupKFold(self.cv or min(5, max(2, len(set(groups)))))
        for train, test in check_cv(splitter).split(data.X, data.labels[:, 0], groups):
            yield Split(
                *(data.only(np.isin(np.arange(n), np.arange(n)[rows])[:, None]) for rows in (train, test))
            )

    def _weights_at(self, data: Labelled, gamma0: Any, gamma: Any) -> Weights:
        return read_weights(gamma0, gamma, self.task_groups, data.tasks.tolist(), self._added_gammas)

    def _weights(self, data: Labelled) -> Weights:
        return self._weights_at(data, self.best_params_["gamma0"], self.best_params_["gamma"])

    def _rule(self) -> Rule:
        return Rule(
            self.best_params_["decision"], self.best_params_["n_voters"], self.n_neighbors, self.push_weight
        )

    def _search(self, splits: list[Split], options: Options, checkpoint: Checkpoint | None) -> None:
        if not (len(self.gamma0s) and len(self.gammas) and splits):
            raise ValueError("gamma0s, gammas and the splits of cv must not be empty.")
        data, k = splits[0].train, self.n_neighbors
        # Back and forth through the grid, so that each point is beside the last.
        grid = [(a, b) for i, a in enumerate(self.gamma0s) for b in list(self.gammas)[:: -1 if i % 2 else 1]]
        path = [self._weights_at(data, *point) for point in grid]
        require_known_groups(path[0])
        voters = sorted({1, k, 2 * k + 1, 5 * k}, key=lambda count: abs(count - k))
        choices = [("energy", k), *product(("distance", "vote"), voters)]
        rules = [Rule(decision, count, k, self.push_weight) for decision, count in choices]
        pooled = self._pooled(data)

        def score(split: Split, points: Any, fits: Callable[..., Iterable[Metrics]], weights: Any) -> Array:
            def compute() -> Array:
                found, threads = fits(split.train, weights, options), options.settings.threads
                return np.array([split.scores(m, rules, pooled, self.scoring, threads) for m in found])

            labels = [split.train.labels, split.validation.labels]
            return checkpoint.scores([points, choices], labels, compute) if checkpoint else compute()

        on_path = np.array([score(split, grid, _walk, path) for split in splits])
        best = int(on_path.mean(axis=0).max(axis=1).argmax())
        by_round = [list(score(split, grid[best], _follow, path[best])) for split in splits]
        # A fit that has converged stays as it is in later rounds.
        n_rounds = max(map(len, by_round))
        on_rounds = np.array([scores + scores[-1:] * (n_rounds - len(scores)) for scores in by_round])

        # The fresh fit's last round replaces the path's score for the same settings. Ties go to later rounds.
        points = [(*grid[best], r if r < n_rounds else self.max_iter) for r in range(n_rounds, 0, -1)]
        points += [(*point, self.max_iter) for number, point in enumerate(grid) if number != best]
        scores = np.concatenate([on_rounds[:, ::-1], np.delete(on_path, best, axis=1)], axis=1)
        names = ("gamma0", "gamma", "max_iter", "decision", "n_voters")
        params = [
            dict(zip(names, (*point, *choice), strict=True)) for point, choice in product(points, choices)
        ]
        self._report(params, scores.reshape(len(splits), -1))

    def _report(self, params: list[dict[str, Any]], scores: Array) -> None:
        means = scores.mean(axis=0)
        self.cv_results_ = {
            "params": params,
            **{f"param_{name}": np.array([point[name] for point in params]) for name in params[0]},
            **{f"split{number}_test_score": own for number, own in enumerate(scores)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=0),
            "rank_test_score": rankdata(-means, method="min").astype(np.int32),
        }
        self.best_index_ = int(means.argmax())
        self.best_params_, self.best_score_ = params[self.best_index_], float(means[self.best_index_])


def _follow(data: Labelled, weights: Weights, options: Options) -> list[Metrics]:
    """The metrics after each round of a fresh fit."""
    problem = Problem(data, weights, options)
    if problem.has_nothing_to_learn:
        return [problem.metrics(None)]
    return [problem.metrics(state) for state in problem.training.rounds()]


def _walk(data: Labelled, path: list[Weights], options: Options) -> Iterator[Metrics]:
    """The metrics at each of the weights. Targets, factors and the working set carry over where they can."""
    problem = None
    for weights in path:
        warm = problem is not None and problem.reweigh(weights)
        if problem is None or not warm:
            problem = Problem(data, weights, options)
        if problem.has_nothing_to_learn:
            yield problem.metrics(None)
        else:
            for _ in problem.training.rounds():
                if warm:  # beside the last point, one round is enough to rank the weights
                    break
            yield problem.metrics(problem.training.best)
