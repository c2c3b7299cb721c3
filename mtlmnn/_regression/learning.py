"""Learning the kernel and the map of the columns, by the marginal likelihood of some blocks of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from .._utils.arrays import Array
from .._utils.runtime import thread_map
from .columns import ColumnMaps
from .kernel import Kernel, Points
from .rows import TrainingRows

# These have an entry for each part of `Settings`. First, the standard deviations of the normal priors. Tuned
# on the data of `bench.amounts`.
_PRIORS = 1.5, 3.0, 1.2, 0.5
# The bounds of the logarithms are a limit of arithmetic.
_BOUNDS = (-16, 16), (-16, 16), (-16, 16), (0, 1)
# L-BFGS starts with the gradient as its step. It does best with shorter steps for the noise and the ranks,
# to which the loss is most sensitive, and with the loss per so many rows. Tuned likewise.
_UNITS, _LOSS_ROWS = (1, 0.3, 1, 0.3), 35


class Settings:
    """A kernel and a map of the columns, from one `vector` of offsets from the centre of the prior.

    It holds the logarithms of the kernel's fields and of the columns' weights, and then the ranks' shares.
    None is the centre itself: the default kernel, on standardised columns.
    """

    def __init__(self, maps: ColumnMaps, vector: Array | None = None) -> None:
        # Of the fields but the noise, the noise, the weights and the shares.
        self.sizes = np.array([len(Kernel._fields) - 1, 1, maps.weight_of[-1] + 1, len(maps.values.knots)])
        self.maps, self.vector = maps, np.zeros(self.sizes.sum()) if vector is None else vector
        fields, weights, self.rank_shares = np.split(self.vector, self.sizes.cumsum()[1:3])
        self.kernel = Kernel(*np.multiply(Kernel(), np.exp(fields)).tolist())
        self.column_map = maps.choose(weights, self.rank_shares)
        # Weights that far outnumber the rows would fit the noise, so their prior is then narrower.
        self.priors = np.multiply(_PRIORS, [1, 1, min(1, 2 * maps.n_rows / len(weights)) ** 0.5, 1])
        # The effective number of parameters that the rows have set, with the weights counted as by MacKay.
        self.n_learned = len(fields) / 2 + np.square(weights / self.priors[2]).sum()

    def improved(self, likelihood: "Likelihood", n_steps: int, after_step: Callable[[], None]) -> "Settings":
        """Return the settings after at most so many steps of L-BFGS towards the mode of their posterior."""
        priors, units, bounds = (np.repeat(own, self.sizes, 0) for own in (self.priors, _UNITS, _BOUNDS))
        factor = min(_LOSS_ROWS / likelihood.n_rows, 1)

        def objective(scaled: Array) -> tuple[float, Array]:
            loss, gradient = likelihood.loss(Settings(self.maps, vector := scaled * units))
            after_step()
            loss, gradient = loss + np.square(vector / priors).sum() / 2, gradient + vector / priors**2
            return factor * loss, factor * units * gradient

        options = {"maxiter": n_steps, "maxfun": n_steps + 3, "maxcor": 20, "ftol": 1e-5}
        start, bounds = self.vector / units, bounds / units[:, None]
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return Settings(self.maps, found.x * units)


@dataclass(frozen=True)
class Likelihood:
    """Of the warped targets in some blocks, which are taken to be independent.

    `y`, `noise_factors` and any `subjects` are as in `Kernel.loss`, with an entry for each stored row.
    """

    train: TrainingRows
    maps: ColumnMaps
    blocks: list[Array]
    y: Array
    noise_factors: Array
    subjects: Array | None
    threads: int

    @property
    def n_rows(self) -> int:
        """The rows of all blocks."""
        return sum(map(len, self.blocks))

    def _prepare(self, rows: Array) -> tuple[Array, ...]:
        X = self.train.stored.take(rows).astype(np.float64)
        values, workspace = self.maps.values.apply(X), np.empty((2, len(rows), len(rows)))
        return rows, values - self.maps.centre, self.maps.ranks.apply(X) - values, workspace

    @cached_property
    def _prepared(self) -> list[tuple[Array, ...]]:
        return list(map(self._prepare, self.blocks))

    def loss(self, settings: Settings) -> tuple[float, Array]:
        """Return the sum of the blocks' losses, and its gradient by `settings.vector`."""
        scale, n_shares = settings.column_map.space.column_scale, len(settings.rank_shares)
        shares = np.pad(settings.rank_shares, (0, len(scale) - n_shares))

        def of_block(block: tuple[Array, ...]) -> Array:
            rows, values, towards_ranks, workspace = block
            z = np.multiply(values + towards_ranks * shares, scale, order="C")
            points = Points(z, self.train.tasks[rows], self.train.groups[rows])
            targets = self.y[rows], self.noise_factors[rows]
            subjects = None if self.subjects is None else self.subjects[rows]
            loss, by_fields, by_z = settings.kernel.loss(points, *targets, subjects, workspace)
            by_weights = np.bincount(self.maps.weight_of, (by_z * z).sum(axis=0)) / 2
            return np.r_[loss, by_fields, by_weights, ((by_z * towards_ranks).sum(axis=0) * scale)[:n_shares]]

        total = np.sum(thread_map(of_block, self._prepared, self.threads), axis=0)
        return total[0], total[1:]
