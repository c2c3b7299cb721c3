"""The steps of a fit: set wild targets aside, learn the settings, condition on all rows, and calibrate."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from .._data.copies import merge_copies
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.sparse_rows import row_hashes
from .._fit.monitors import ProgressBar
from .._metric.index import survives_add_task
from .._metric.rows import StoredRows
from .._metric.subjects import find_originals
from .._preprocessing.column_stats import ColumnStats, sample_rows
from .._utils.arrays import Array
from .._utils.cache import Cache
from .._utils.runtime import thread_map
from .columns import ColumnMaps
from .learning import Likelihood, Settings
from .model import RegressionModel
from .posterior import Block, Posterior
from .residuals import HeldOut, interval_factor, robust_deviation, task_variances
from .rows import TrainingRows
from .warp import Warp

# Limits on cost, tuned on the data of `bench.amounts`. So many rows are solved exactly. Past that, the rows
# times the square of a block's size stay at the second number, until the size has fallen to the third. There
# are as many landmarks as a block has rows, or more on wide data.
MAX_EXACT_ROWS, _WORK, _MIN_BLOCK_ROWS = 2500, 4e9, 512
# The settings are learned from up to so many random blocks of about so many rows. With more rows, so many
# clusters join them, since only those show how rough the function is at close range. Tuned likewise.
_N_SAMPLED_BLOCKS, _SAMPLED_BLOCK_ROWS, _N_CLUSTERS = 3, 700, 2
# The steps of L-BFGS before outliers are known, and after. Tuned likewise.
_N_STEPS = 12, 10
# Rows count as repeated measures if there are at most so many subjects for each row. Chosen by judgement.
_MAX_SUBJECT_SHARE = 0.75
# The noise of sampled landmarks, as a share of the rows'. It only keeps their covariance far from singular.
_LANDMARK_NOISE = 0.01
# A residual of more standard deviations than this is taken for a mistake. Chosen by judgement.
_GROSS_SCORE = 8
# A limit on memory: so many bytes of the blocks' factors are kept from one pass over them to the next.
_CACHE_BYTES = 1 << 28


def fit(
    train: TrainingRows, labels: Labels, bundles: Array | None, threads: int, verbose: int = 0
) -> RegressionModel:
    """Return the model of the rows that have an entry in `labels`. `bundles` is as in `ColumnTransform`."""
    with ProgressBar(bool(verbose)) as bar:
        fitter = _Fitter(train, labels, threads, bar)
        prior = Settings(ColumnMaps.fit(Dataset(train.stored.whole(), fitter.labels), bundles, threads))
        fitter.drop_wild_rows(prior)
        return fitter.solve(*fitter.learn(prior))


def add_task(model: RegressionModel, added: Dataset, threads: int) -> RegressionModel:
    """Return the model with one more task, under the same settings. No other task's answers change."""
    old, reference, first = model.posterior.train, model.index.reference, model.labels.n_rows
    stored, labels = StoredRows((*old.stored.batches, added.X)), old.labels.with_task(added.labels)
    train = TrainingRows(stored, labels, old.group_codes)
    alone = TrainingRows(StoredRows((added.X,)), added.labels, None)
    fitter = _Fitter(alone, added.labels, threads, ProgressBar(False))
    rows = first + fitter.rows  # the fitter numbers the new rows from 0
    subjects, factors = (np.pad(values, (first, 0)) for values in (fitter.subjects, 1 / fitter.weights))
    posterior, y = replace(model.posterior, train=train), model.warp.apply(train.y)
    expected, _ = posterior.predict(stored.take(rows), [(None, np.arange(len(rows)))], False, threads)
    rows = rows[np.abs(_in_radii(y[rows] - expected)) <= 1]
    parts = train.partition(rows, posterior.column_map, MAX_EXACT_ROWS // 2, threads)
    posterior, held = posterior.extended([Block(rows, factors[rows]) for rows in parts], y, subjects, threads)
    scores = _scores(posterior, model.warp, held, factors) / model.spreads[None]
    spread = model.spreads[None] * math.sqrt(task_variances(scores, 0 * held.rows, pooled=1)[0])
    spreads = model.spreads | {added.labels.task_keys[0]: spread}
    kept = reference.with_task(stored, labels.as_one_class()), model.cache.filtered(survives_add_task)
    return RegressionModel(posterior, model.warp, spreads, model.novelty, *kept)


def _in_radii(values: Array) -> Array:
    """Return the values' differences from their median, in radii at which a column would be clipped."""
    stats = ColumnStats.of(values[:, None])
    return (values - stats.median) / stats.clip_radius


def _scores(posterior: Posterior, warp: Warp, held: HeldOut, noise_factors: Array) -> Array:
    """Return the errors of held-out predictions, over the standard deviations that new rows would get."""
    y, noise = posterior.train.y[held.rows], posterior.kernel.noise
    predicted = warp.apply(y) - held.residuals
    variances = np.maximum(held.variances - noise * noise_factors[held.rows], 0) + noise
    return (y - warp.mean(predicted)) / warp.deviation(predicted, variances)


class _Fitter:
    """Arrays have an entry for each stored row, and `rows` are the distinct ones that the fit uses."""

    def __init__(self, train: TrainingRows, labels: Labels, threads: int, bar: ProgressBar) -> None:
        X = train.stored.whole()
        self.train, self.subjects = train, train.subjects(labels, threads)
        if find_originals(X, labels) is not None:
            labels, _ = merge_copies(labels, row_hashes(X))
        self.labels, self.rows, self.threads, self.bar = labels, labels.labelled_rows, threads, bar
        # A subject counts once for each task that it is in.
        self.n_subjects = len(
            np.unique(self.subjects[labels.rows] * len(labels.tasks) + labels.task_of_entry)
        )
        self.weights = np.ones(len(X))
        if labels.weights is not None:
            self.weights[labels.rows] = np.maximum(labels.weights / labels.weights.mean(), 1e-12)

    def drop_wild_rows(self, prior: Settings) -> None:
        """Leave out the targets that lie far from all others, unless their columns or their task explain it.

        Those do if a fit to the clipped targets predicts at least half of the way to the bound.
        """
        offsets = np.zeros(len(self.weights))
        offsets[self.rows] = _in_radii(self.train.y[self.rows])
        if (is_far := np.abs(offsets) > 1).any():
            y = offsets.clip(-1, 1) / offsets[self.rows].clip(-1, 1).std()
            settings = self._improve(prior, self._sample()[:1], y, 1 / self.weights, _N_STEPS[0])
            blocks = [rows for rows in self._partition(settings) if is_far[rows].any()]
            rows, residuals, _ = self._hold_out(settings, blocks, y)
            self.rows = np.setdiff1d(self.rows, rows[is_far[rows] & (2 * residuals * y[rows] > y[rows] ** 2)])

    def learn(self, settings: Settings) -> tuple[Settings, Warp]:
        """Return the learned settings, and the warp of the targets that they are for."""
        blocks, y = self._sample(), self.train.y
        warp, _ = self._choose_warp(settings, blocks[:1])  # one block is enough for a start
        settings = self._improve(settings, blocks[:1], warp.apply(y), 1 / self.weights, _N_STEPS[0])
        self.bar.reach(0.3)
        if n_clusters := min((len(self.rows) - 1) // MAX_EXACT_ROWS, _N_CLUSTERS):
            clusters = self.train.partition(self.rows, settings.column_map, _MIN_BLOCK_ROWS, self.threads)
            blocks += [clusters[at] for at in sample_rows(np.arange(len(clusters)), n_clusters)]
        warp, held = self._choose_warp(settings, blocks)
        factors = held.noise_factors(self.train, self.weights, settings.kernel.noise)
        return self._improve(settings, blocks, warp.apply(y), factors, _N_STEPS[1]), warp

    def solve(self, settings: Settings, warp: Warp) -> RegressionModel:
        """Condition the process on all rows, and calibrate it on their held-out residuals."""
        self.bar.reach(0.6)
        train, y, parts = self.train, warp.apply(self.train.y), self._partition(settings)
        factors = self._hold_out(settings, parts, y).noise_factors(train, self.weights, settings.kernel.noise)
        blocks = [Block(rows, factors[rows]) for rows in parts]
        prior = partial(Posterior, train, settings.column_map, settings.kernel, cache=Cache(_CACHE_BYTES))
        if len(blocks) == 1:
            posterior, held = prior(blocks[0], True).solved_exactly(y, self.subjects, self.threads)
        else:
            # The landmarks must outnumber the columns, or the tasks could not share all slopes.
            width = len(settings.column_map.centre) + _MIN_BLOCK_ROWS // 2
            rows = sample_rows(self.rows, max(self._block_size, min(width, MAX_EXACT_ROWS)))
            landmarks = Block(rows, np.full(len(rows), _LANDMARK_NOISE))
            posterior, held = prior(landmarks, False).solved_in_blocks(blocks, y, self.subjects, self.threads)
        # Outliers count towards the mean again, since they may be a long tail, unless they are gross.
        counts = np.abs(held.residuals) <= _GROSS_SCORE * robust_deviation(held.residuals, train.y[held.rows])
        warp = warp.smeared(held.residuals[counts], self.weights[held.rows[counts]])
        scores, tasks = _scores(posterior, warp, held, factors), train.tasks[held.rows]
        # The settings were fitted to these same rows, which flatters the scores. Akaike's rule corrects that.
        scores *= math.sqrt(1 + 2 * settings.n_learned / self.n_subjects)
        by_task = np.sqrt(task_variances(scores / (pooled := interval_factor(scores)), tasks))
        by_task *= interval_factor(scores / by_task[tasks])
        spreads = {train.labels.key_at(task): float(by_task[task]) for task in np.unique(tasks)}
        return RegressionModel(replace(posterior, cache=Cache()), warp, spreads | {None: pooled})

    @property
    def _block_size(self) -> int:
        return max(_MIN_BLOCK_ROWS, math.isqrt(int(_WORK / len(self.rows))))

    def _partition(self, settings: Settings) -> list[Array]:
        if len(self.rows) <= MAX_EXACT_ROWS:
            return [self.rows]
        return self.train.partition(self.rows, settings.column_map, self._block_size, self.threads)

    def _sample(self) -> list[Array]:
        return self.train.sample(self.rows, self.subjects, _N_SAMPLED_BLOCKS, _SAMPLED_BLOCK_ROWS)

    def _improve(
        self, start: Settings, blocks: list[Array], y: Array, factors: Array, steps: int
    ) -> Settings:
        # The marginal likelihood does better than held-out rows, unless many rows repeat a subject in a task.
        subjects = self.subjects if self.n_subjects <= _MAX_SUBJECT_SHARE * len(self.rows) else None
        likelihood = Likelihood(self.train, start.maps, blocks, y, factors, subjects, self.threads)
        return start.improved(likelihood, steps, self.bar.count_trial)

    def _hold_out(self, settings: Settings, blocks: list[Array], y: Array) -> HeldOut:
        """Return the residuals within each block. `y` may have several columns."""

        def of_block(rows: Array) -> HeldOut:
            points, threads = self.train.points(rows, settings.column_map), 1 if blocks[1:] else self.threads
            system = settings.kernel.system(points, 1 / self.weights[rows], threads)
            return HeldOut(rows, *system.held_out(y[rows], self.subjects[rows]))

        return HeldOut.joined(thread_map(of_block, blocks, self.threads))

    def _choose_warp(self, settings: Settings, blocks: list[Array]) -> tuple[Warp, HeldOut]:
        """Return the warp under which held-out targets have the least squared error, and its residuals."""
        y, warps = self.train.y, Warp.candidates(self.train.y[self.rows])
        held = self._hold_out(settings, blocks, np.column_stack([warp.apply(y) for warp in warps]))
        y, weights, errors = y[held.rows], self.weights[held.rows], []
        for warp, residuals in zip(warps, held.residuals.T, strict=True):
            predicted = warp.smeared(residuals, weights).mean(warp.apply(y) - residuals)
            errors.append(weights @ np.square((predicted - y) / np.ptp(warp.targets)))
        best = int(np.argmin(errors))
        return warps[best], held._replace(residuals=held.residuals[:, best])
