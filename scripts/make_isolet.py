"""Make mtlmnn/datasets/isolet.npz from the 617 original Isolet columns.

    python scripts/make_isolet.py SOURCE.npz mtlmnn/datasets/isolet.npz

SOURCE.npz holds `X` (7797 × 617), `y` (letters, 1 to 26) and `task` (speaker groups, 1 to 5).
"""

import argparse

import numpy as np
from sklearn.decomposition import PCA

N_COMPONENTS = 169  # 95% of the variance
STEP = 2.0**-10  # a power of two, so that float32 holds every stored score exactly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("destination")
    args = parser.parse_args()

    with np.load(args.source) as source:
        X, target, task = source["X"].astype(np.float64), source["y"], source["task"]
    pca = PCA(N_COMPONENTS, svd_solver="full")
    steps = np.rint(pca.fit_transform(X) / STEP)
    if np.abs(steps).max() > np.iinfo(np.int16).max:
        parser.error("the scores do not fit 16 bits: the source's values should lie in [-1, 1]")
    np.savez_compressed(args.destination, steps=steps.astype(np.int16), step=STEP, target=target, task=task)
    print(f"kept {pca.explained_variance_ratio_.sum():.2%} of the variance")


if __name__ == "__main__":
    main()
