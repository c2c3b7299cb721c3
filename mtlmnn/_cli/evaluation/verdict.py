"""Whether learning helps, in one sentence."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student

from . import BASELINES
from .holdout import Holdout

_OURS = {"tuned": "the tuned model", "mt_lmnn": "mt-LMNN"}
_RIVALS = {
    "majority": "always giving the commonest class",
    "logistic": "logistic regression",
    "forest": "the forest",
    "euclidean": "the Euclidean metric",
}


def verdict(
    rows: pd.DataFrame, methods: list[str], holdout: Holdout, balanced: bool
) -> dict[str, Any] | None:
    """Our model is named beforehand, while the baseline is the best on the test rows, which favours it.

    `rows` has a line for each tested row, with a column for each method that says whether it was wrong.
    """
    ours, baselines = next((name for name in _OURS if name in methods), None), BASELINES.keys() & methods
    if ours is None or not baselines:
        return None
    shares = _shares(rows, balanced)
    errors = {name: 100 * float(shares @ rows[name]) for name in methods}
    rival = min(sorted(baselines), key=errors.__getitem__)
    gain, noise = errors[rival] - errors[ours], _noise(rows, shares, ours, rival, holdout)
    helps = None if noise is None or abs(gain) <= noise else gain > 0
    opening = {True: "helps", False: "does not help", None: "makes no clear difference"}[helps]
    measure = "has a balanced error of" if balanced else "errs"
    doubt = f"{'within' if helps is None else 'beyond'} the noise of {noise or 0:.1f} points"
    sentence = (
        f"Learning {opening} here: {_OURS[ours]} {measure} {errors[ours]:.1f}% against {errors[rival]:.1f}% "
        f"for {'the best baseline, ' * (len(baselines) > 1)}{_RIVALS[rival]}, "
        + (f"and too few {holdout.kind} were tested to tell" if noise is None else f"a difference {doubt}")
    )
    if not balanced and "majority" in errors and 0 < errors["majority"] < min(25, 1.25 * errors[ours]):
        sentence += "; but one class prevails, so error says less than balanced accuracy or AUC"
    return {
        "helps": helps,
        "method": ours,
        "baseline": rival,
        "gain": gain,
        "noise": noise,
        "sentence": sentence + ".",
    }


def _shares(rows: pd.DataFrame, balanced: bool) -> pd.Series:
    """Each line's share of the mean over splits, over their tasks, and if `balanced` over their classes."""
    levels = ["split", "task", "class"][: 3 if balanced else 2]
    shares = rows["weight"] / rows.groupby(levels)["weight"].transform("sum")
    for depth in range(len(levels) - 1, 0, -1):
        shares = shares / shares.groupby([rows[name] for name in levels[:depth]]).transform("sum")
    return shares / shares.sum()


def _noise(rows: pd.DataFrame, shares: pd.Series, ours: str, rival: str, holdout: Holdout) -> float | None:
    """Half of a 95% interval for the difference in errors, in points.

    Splits reuse the same rows, so their number must not shrink it. The variance is therefore that of a mean
    over the units, with each unit's tests added up, plus what the choice of splits still leaves.
    """
    lead = 100 * (rows[rival].astype(float) - rows[ours])
    parts = shares * (lead - shares @ lead)
    by_unit, by_split = parts.groupby(rows["unit"]).sum(), parts.groupby(rows["split"]).sum()
    if len(by_unit) < 2:
        return None
    variance = by_unit.var() * len(by_unit) + np.nan_to_num(by_split.var() * len(by_split))
    return float(student.ppf(0.975, len(by_unit) - 1) * np.sqrt(variance))
