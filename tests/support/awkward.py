"""Sizes, values and memory layouts that trip vector kernels."""

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def around(*edges):
    """Return each edge with the sizes just below and above it, sorted."""
    return sorted({size for edge in edges for size in (edge - 1, edge, edge + 1)})


# Register blocks, panels, batches of converted rows, work items and tiles.
ROW_COUNTS = around(1, 6, 8, 16, 24, 32, 48, 96, 128, 192, 256)
# Vector widths, their unrolled multiples, and the widths at which a search gains a stage.
WIDTHS = [*around(2, 4, 8, 16, 24, 32, 48, 64), 96, 97]
LAYOUTS = ["plain", "fortran", "strided", "reversed", "unaligned", "read-only"]
VALUES = ["normal", "grid", "duplicates", "offset", "outliers", "tiny", "huge", "clumps"]

row_counts, widths = st.sampled_from(ROW_COUNTS), st.sampled_from(WIDTHS)
layouts, dtypes = st.sampled_from(LAYOUTS), st.sampled_from([np.float64, np.float32])
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def examples(count):
    """Return Hypothesis settings that draw the same `count` examples on every run.

    One fixture may serve all the examples, since ours only choose the instruction set.
    """
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )


def laid_out(matrix, layout):
    """Return a copy of `matrix` with one of the memory layouts in LAYOUTS."""
    if layout == "fortran":
        return np.asfortranarray(matrix)
    if layout == "strided":
        result = np.full((2 * matrix.shape[0], 3 * matrix.shape[1]), np.nan, matrix.dtype)[::2, ::3]
    elif layout == "reversed":
        result = np.empty_like(matrix)[::-1, ::-1]
    elif layout == "unaligned":
        result = np.empty(matrix.nbytes + 1, np.uint8)[1:].view(matrix.dtype).reshape(matrix.shape)
    else:
        result = np.empty_like(matrix)
    result[:] = matrix
    result.flags.writeable = layout != "read-only"
    return result


def values(generator, n, d, kind, dtype=np.float64):
    """Return an (n, d) matrix of one of the kinds in VALUES.

    Squared distances within "grid", "duplicates" and "offset" rows are whole numbers, and so tie exactly.
    """
    normal, grid = generator.standard_normal((n, d)), generator.integers(-2, 3, (n, d)).astype(float)
    wide = dtype == np.float64
    if kind == "outliers":
        normal[generator.random(n) < 0.05] *= 10.0 ** generator.choice([6, 18, 90 if wide else 30])
    made = {
        "grid": lambda: grid,
        "duplicates": lambda: grid[generator.integers(0, min(n, 3), n)] if n else grid,
        "offset": lambda: grid + (1e12 if wide else 1e6),
        "tiny": lambda: normal * (1e-100 if wide else 1e-30),
        "huge": lambda: normal * (1e95 if wide else 1e35),
        "clumps": lambda: 1e-4 * normal + 1e3 * generator.integers(0, 2, (n, 1)),
    }
    return made.get(kind, lambda: normal)().astype(dtype)


def random_spans(generator, n_queries, n_rows):
    """Return the two ranges of rows that each query sees, of shape (n_queries, 4).

    Neighbouring queries share their ranges, as rows of one class do.
    """
    distinct = np.sort(generator.integers(0, n_rows + 1, (4, 4)), axis=1).astype(np.int32)
    return distinct[np.sort(generator.integers(0, 4, n_queries))]


def random_upper(generator, d):
    """Return an upper-triangular factor of a metric, of shape (d, d)."""
    return np.triu(generator.standard_normal((d, d))) / d


def random_segments(generator, n):
    """Return ascending boundaries from 0 to n, of up to four runs of rows. Some runs may be empty."""
    return np.sort(np.r_[0, generator.integers(n + 1, size=generator.integers(4)), n]).astype(np.intp)
