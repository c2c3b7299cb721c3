"""The Isolet spoken letters."""

from importlib.resources import files

import numpy as np
from sklearn.utils import Bunch


def load_isolet() -> Bunch:
    """Load the Isolet spoken letters, in which five groups of speakers are five tasks.

    Returns
    -------
    sklearn.utils.Bunch
        `data` is 7,797 x 169 in float32: the leading principal components of 617 acoustic features. `target`
        is the letter, from 1 (A) to 26 (Z), and `task` the group of speakers, from 1 to 5. `DESCR` has the
        data's credit and terms, and says how this copy was made.

    Examples
    --------
    >>> from mtlmnn.datasets import load_isolet
    >>> load_isolet().data.shape
    (7797, 169)
    """
    folder = files("mtlmnn.datasets")
    with (folder / "isolet.npz").open("rb") as file, np.load(file, allow_pickle=False) as stored:
        return Bunch(
            # The values are stored as whole multiples of one step, which keeps the file small.
            data=stored["steps"].astype(np.float32) * np.float32(stored["step"]),
            target=stored["target"].astype(np.int64),
            task=stored["task"].astype(np.int64),
            DESCR=(folder / "isolet.md").read_text(encoding="utf-8"),
        )
