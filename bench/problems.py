"""The named problems that the benchmarks share, and a generator for data of any size."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import train_test_split

from mtlmnn.datasets import load_isolet

NAMES = ("digits", "letter", "isolet", "isolet-tasks", "isolet-raw", "coil")
EMBEDDINGS = ("clinc-750", "clinc", "banking")
GENERATED = re.compile(r"generated-(\d+)x(\d+)(?:x(\d+))?")
COIL_LABEL_COLUMNS = [0, 3, 4, 5, 43, 85]
SLAB_VALUES = 2**18


@dataclass(frozen=True)
class Rows:
    """Labelled rows. `task` is None when there is one task, or when each column of `y` is a task."""

    X: np.ndarray
    y: np.ndarray
    task: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.X[rows], self.y[rows], None if self.task is None else self.task[rows])

    def __len__(self) -> int:
        return len(self.y)

    def by_task(self) -> dict[int, "Rows"]:
        """Each task's rows, as a single-task problem."""
        if self.task is None:
            return {t: Rows(self.X, y) for t, y in enumerate(self.y.reshape(len(self), -1).T)}
        return {int(t): Rows(self.X[self.task == t], self.y[self.task == t]) for t in np.unique(self.task)}


@dataclass(frozen=True)
class Problem:
    train: Rows
    test: Rows

    @property
    def multi_task(self) -> bool:
        return self.train.task is not None or self.train.y.ndim == 2


def load(name: str, data: Path | None = None, seed: int = 0) -> Problem:
    """One of `NAMES` or `EMBEDDINGS`, "wide", "text", or `generated-ROWSxCOLUMNS` with an optional `xTASKS`.

    Real data is split 70/30 within each class and task, except those that have their own test rows.
    """
    if size := GENERATED.fullmatch(name):
        return generate(*map(int, size.groups("1")), seed=seed)
    if name in EMBEDDINGS:
        return _embeddings(name, data, seed)
    if name in ("wide", "text"):
        return (wide_rows if name == "wide" else generate_text)(seed=seed)
    if name == "coil":
        arrays = _read(data, "coil2000.npz")
        return Problem(_coil_rows(arrays["train"]), _coil_rows(arrays["test"]))
    rows = all_rows(name, data)
    strata = rows.y if rows.task is None else rows.task * (rows.y.max() + 1) + rows.y
    train, test = train_test_split(np.arange(len(rows)), test_size=0.3, stratify=strata, random_state=seed)
    return Problem(rows[train], rows[test])


def all_rows(name: str, data: Path | None = None) -> Rows:
    """A real data set that has no test rows of its own, whole."""
    if name == "digits":
        X, y = load_digits(return_X_y=True)
        return Rows(X.astype(np.float32), y)
    if name in ("isolet", "isolet-tasks"):
        isolet = load_isolet()
        return Rows(isolet.data, isolet.target, isolet.task if name == "isolet-tasks" else None)
    if name in ("letter", "isolet-raw"):
        arrays = _read(data, "letter.npz" if name == "letter" else "isolet.npz")
        return Rows(arrays["X"], np.unique(arrays["y"], return_inverse=True)[1])
    raise ValueError(f"Unknown problem {name!r}: use {', '.join(NAMES)} or generated-ROWSxCOLUMNS[xTASKS].")


def _read(data: Path | None, file_name: str) -> dict[str, np.ndarray]:
    if data is None:
        raise FileNotFoundError(f"This problem needs {file_name}: give its folder with --data.")
    with np.load(Path(data) / file_name) as arrays:
        return dict(arrays)


def _embeddings(name: str, data: Path | None, seed: int) -> Problem:
    arrays = _read(data, f"{name.removesuffix('-750')}.npz")
    rows = Rows(arrays["X"].astype(np.float32), arrays["y"], arrays.get("task"))
    train = rows[~arrays["test"]]
    if name == "clinc-750":
        train = train[
            train_test_split(np.arange(len(train)), train_size=750, stratify=train.y, random_state=seed)[0]
        ]
    return Problem(train, rows[arrays["test"]])


def _coil_rows(table: np.ndarray) -> Rows:
    X = np.delete(table, COIL_LABEL_COLUMNS, axis=1)
    return Rows(X.astype(np.float32, order="C"), table[:, COIL_LABEL_COLUMNS].astype(np.int64, order="C"))


def generate(
    n_rows: int,
    n_features: int,
    n_tasks: int = 1,
    *,
    n_test: int = 10_000,
    n_classes: int = 10,
    n_clusters: int = 4,
    seed: int = 0,
) -> Problem:
    """Overlapping classes of several Gaussian clusters each, in float32.

    Up to 16 directions carry the classes, a fifth of the directions carry strong noise, and the rest
    weak noise. A rotation mixes them into every column. Each task moves the cluster centres a little
    and rescales the directions. `n_rows` counts the training rows of all tasks, which get equal
    shares. The distribution and the test rows do not depend on it.
    """
    shape_rng, train_rng, test_rng = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(3))
    n_signal = min(16, (n_features + 1) // 2)
    rotation = np.linalg.qr(shape_rng.normal(size=(n_features, n_features)))[0].astype(np.float32)
    # This spread keeps about the same overlap in any number of informative directions.
    spread = 4.5 / np.sqrt(n_signal)
    centres = shape_rng.normal(scale=spread, size=(n_classes * n_clusters, n_signal))
    centres = centres + shape_rng.normal(scale=0.25 * spread, size=(n_tasks, *centres.shape))
    scales = np.full(n_features, 0.5)
    scales[:n_signal] = 1.0
    scales[n_signal : n_signal + n_features // 5] = 2.0
    scales = (scales * shape_rng.lognormal(sigma=0.2, size=(n_tasks, n_features))).astype(np.float32)

    def draw(n: int, rng: np.random.Generator) -> Rows:
        X = np.empty((n, n_features), dtype=np.float32)
        cluster = rng.integers(n_classes * n_clusters, size=n, dtype=np.int32)
        task = np.arange(n, dtype=np.int32) % n_tasks
        slab_rows = max(1, SLAB_VALUES // n_features)
        for start in range(0, n, slab_rows):
            slab = slice(start, start + slab_rows)
            latent = rng.standard_normal(X[slab].shape, dtype=np.float32)
            latent[:, :n_signal] += centres[task[slab], cluster[slab]]
            latent *= scales[task[slab]]
            np.matmul(latent, rotation, out=X[slab])
        return Rows(X, cluster % n_classes, task if n_tasks > 1 else None)

    return Problem(draw(n_rows, train_rng), draw(n_test, test_rng))


def wide_rows(n_rows: int = 3000, n_features: int = 1536, seed: int = 0) -> Problem:
    """Five classes whose means differ faintly in every column. As in embeddings, the noise fades slowly."""
    rng = np.random.default_rng(seed)
    y = rng.integers(5, size=2 * n_rows)
    X = rng.standard_normal((2 * n_rows, n_features)) / np.arange(1, n_features + 1) ** 0.3
    rows = Rows((X + rng.normal(scale=0.015, size=(5, n_features))[y]).astype(np.float32), y)
    return Problem(rows[:n_rows], rows[n_rows:])


def generate_text(n_rows: int = 20_000, n_words: int = 50_000, n_test: int = 4000, seed: int = 0) -> Problem:
    """TF-IDF of documents of some 120 words in 20 classes. Most words follow Zipf's law, and the rest
    come from two of 100 topics: one of the class's own five, and any other."""
    rng, n = np.random.default_rng(seed), n_rows + n_test
    y, lengths = rng.integers(20, size=n), rng.lognormal(4.6, 0.6, n).astype(int) + 5
    document = np.repeat(np.arange(n), lengths)

    def zipf(size: int, shift: int) -> np.ndarray:
        chances = 1 / (np.arange(size) + shift)
        return rng.choice(size, len(document), p=chances / chances.sum())

    topics = rng.integers(200, n_words, size=(100, 1000))
    own, other = y + 20 * rng.integers(5, size=n), rng.integers(100, size=n)
    source = rng.random(len(document))
    topical = topics[np.where(source < 0.1, own[document], other[document]), zipf(1000, 10)]
    words = np.where(source < 0.15, topical, zipf(n_words, 3))
    counts = sparse.csr_matrix((np.ones(len(words)), (document, words)), (n, n_words))
    rows = Rows(TfidfTransformer(sublinear_tf=True).fit(counts[:n_rows]).transform(counts), y)
    return Problem(rows[:n_rows], rows[n_rows:])
