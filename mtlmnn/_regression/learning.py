"""Learning the kernel and the map of the columns, by the marginal likelihood of some blocks of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from .._utils.arrays import Array
from .._utils.runtime import thread_map
from .columns import ColumnMap, ColumnMaps
from .kernel import Kernel, Points
from .rows import TrainingRows

# The standard deviations of the normal priors: on the logarithms of the kernel's fields, of its noise and of
# the columns' weights, and on the shares of the ranks. Tuned on the data of `bench.amounts`.
_FIELD_PRIOR, _NOISE_PRIOR, _WEIGHT_PRIOR, _RANK_PRIOR = 1.5, 3.0, 1.2, 0.5
# A limit of arithmetic: no logarithm strays further than this from the centre of its prior.
_MAX_LOG = 16
# L-BFGS starts with the gradient as its step. It does best with the loss per so many rows, and with shorter
# steps for the noise and the ranks, to which the loss is most sensitive. Tuned likewise.
_LOSS_ROWS, _SHORT_STEP = 35, 0.3


@dataclass(frozen=True)
class Settings:
    """A kernel and a map of the columns, as one `vector` of offsets from the centre of the prior.

    It holds the logarithms of the kernel's fields and of the columns' weights, and then the ranks' shares.
    """

    maps: ColumnMaps
    vector: Array

    @classmethod
    def of_prior(cls, maps: ColumnMaps) -> "Settings":
        """Return the default kernel on standardised columns."""
        return cls(maps, np.zeros(len(Kernel._fields) + maps.weight_of[-1] + 1 + len(maps.values.knots)))

    @property
    def parts(self) -> list[Array]:
        """The three parts of the vector."""
        return np.split(self.vector, [len(Kernel._fields), len(self.vector) - len(self.maps.values.knots)])

    @property
    def kernel(self) -> Kernel:
        """The kernel."""
        return Kernel(*np.multiply(Kernel(), np.exp(self.parts[0])).tolist())

    @property
    def column_map(self) -> ColumnMap:
        """The map of the columns."""
        return self.maps.choose(*self.parts[1:])

    def _by_part(self, field: float, noise: float, weight: float, share: float) -> Array:
        fields, weights, shares = map(len, self.parts)
        return np.repeat([field, noise, weight, share], [fields - 1, 1, weights, shares])

    def improved(
        self, likelihood: "Likelihood", n_steps: int, threads: int, after_step: Callable[[], None]
    ) -> "Settings":
        """Return the settings after at most so many steps of L-BFGS towards the mode of their posterior."""
        priors = self._by_part(_FIELD_PRIOR, _NOISE_PRIOR, _WEIGHT_PRIOR, _RANK_PRIOR)
        units, factor = self._by_part(1, _SHORT_STEP, 1, _SHORT_STEP), min(_LOSS_ROWS / likelihood.n_rows, 1)
        bounds = (
            -self._by_part(_MAX_LOG, _MAX_LOG, _MAX_LOG, 0),
            self._by_part(_MAX_LOG, _MAX_LOG, _MAX_LOG, 1),
        )

        def objective(scaled: Array) -> tuple[float, Array]:
            vector = scaled * units
            loss, gradient = likelihood.loss(replace(self, vector=vector), threads)
            after_step()
            loss, gradient = loss + np.square(vector / priors).sum() / 2, gradient + vector / priors**2
            return factor * loss, factor * units * gradient

        options = {"maxiter": n_steps, "maxfun": n_steps + 3, "maxcor": 20, "ftol": 1e-5}
        limits = np.column_stack(bounds) / units[:, None]
        found = minimize(
            objective, self.vector / units, jac=True, method="L-BFGS-B", bounds=limits, options=options
        )
        return replace(self, vector=found.x * units)


class Likelihood:
    """Of the warped targets `y` in some blocks, which are taken to be independent.

    `y`, `noise_factors` and any `subjects` are as in `Kernel.loss`, with an entry for each stored row.
    """

    def __init__(
        self,
        train: TrainingRows,
        maps: ColumnMaps,
        blocks: list[Array],
        y: Array,
        noise_factors: Array,
        subjects: Array | None,
    ) -> None:
        self.n_rows, self._blocks = sum(map(len, blocks)), []
        self._train, self._y, self._noise_factors, self._subjects = train, y, noise_factors, subjects
        for rows in blocks:
            X = train.stored.take(rows).astype(np.float64)
            values = maps.values.apply(X)
            workspace = np.empty((2, len(rows), len(rows)))
            self._blocks.append((rows, values - maps.centre, maps.ranks.apply(X) - values, workspace))

    def loss(self, settings: Settings, threads: int) -> tuple[float, Array]:
        """Return the sum of the blocks' losses, and its gradient by `settings.vector`."""
        kernel, scale, shares = settings.kernel, settings.column_map.space.column_scale, settings.parts[2]
        padded_shares = np.pad(shares, (0, len(scale) - len(shares)))

        def of_block(block: tuple[Array, ...]) -> Array:
            rows, values, towards_ranks, workspace = block
            z = np.multiply(values + towards_ranks * padded_shares, scale, order="C")
            loss, by_fields, by_z = kernel.loss(
                Points(z, self._train.tasks[rows], self._train.groups[rows]),
                self._y[rows],
                self._noise_factors[rows],
                None if self._subjects is None else self._subjects[rows],
                workspace,
                max(1, threads // len(self._blocks)),
            )
            by_weights = np.bincount(settings.maps.weight_of, (by_z * z).sum(axis=0)) / 2
            by_shares = (by_z * towards_ranks).sum(axis=0) * scale
            return np.r_[loss, by_fields, by_weights, by_shares[: len(shares)]]

        total = np.sum(thread_map(of_block, self._blocks, threads), axis=0)
        return total[0], total[1:]
