"""The cases: which fits each one runs, and what it holds their results to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

Result = dict[str, Any]
Check = tuple[str, str, bool | None]  # the claim, what was measured, and whether that meets it
MB = 10**6


@dataclass(frozen=True)
class Fit:
    problem: str
    settings: dict[str, Any] = field(default_factory=dict)
    probe: str = "measure"
    random_labels: bool = False
    memmap: bool = False

    @property
    def label(self) -> str:
        details = [f"{name}={value}" for name, value in self.settings.items()]
        flags = {"random labels": self.random_labels, "memmap": self.memmap}
        flags["logistic regression"] = self.probe == "logistic"
        return ", ".join([self.problem, *details, *(flag for flag, on in flags.items() if on)])


@dataclass(frozen=True)
class Case:
    fits: tuple[Fit, ...]
    check: Callable[..., list[Check]]  # takes the fits' results, in order
    repeated: bool = False


def _ratio(claim: str, top: Result, bottom: Result, key: str, met: Callable[[float], bool]) -> Check:
    ratio = top[key] / bottom[key]
    return claim, f"{ratio:.2f}", met(ratio)


def _sampling(exact: Result, default: Result, *sampled: Result, stays_exact: bool) -> list[Check]:
    checks: list[Check] = [
        (
            f"cost of {fit['anchors']:,} anchors against all {exact['anchors']:,}",
            f"{fit['error'] - exact['error']:+.2f} points, "
            f"in {fit['seconds'] / exact['seconds']:.0%} of the time",
            None,
        )
        for fit in (default, *sampled)
        if fit["anchors"] < exact["anchors"]
    ]
    flags = [fit["sampled"] for fit in sampled]
    checks.append(("the model reports sampling", f"{sum(flags)} of {len(flags)} fits", all(flags)))
    if stays_exact:
        checks.append(
            ("the default samples nothing", f"{default['anchors']:,} anchors", not default["sampled"])
        )
    return checks


def _rows(small: Result, large: Result) -> list[Check]:
    checks = [
        _ratio("ten times the rows: at most 12 times the time", large, small, "seconds", lambda r: r <= 12),
        _ratio("ten times the rows: at most 12 times the memory", large, small, "peak_mb", lambda r: r <= 12),
        ("the larger fit takes at most 300 s", f"{large['seconds']:.0f} s", large["seconds"] <= 300),
    ]
    for fit in (small, large):
        bound = 4 * fit["x_mb"] + 300
        checks.append(
            (f"peak under 4 X + 300 = {bound:.0f} MB", f"{fit['peak_mb']:.0f} MB", fit["peak_mb"] < bound)
        )
    return checks


def _no_copy(array: Result, memmap: Result) -> list[Check]:
    return [
        (
            f"{name}: no block kept is as large as X in float64, {2 * fit['x_mb']:.0f} MB",
            f"{fit['largest_block_mb']:.0f} MB; the peak rose by {fit['peak_mb'] - fit['before_mb']:.0f} MB",
            fit["largest_block_mb"] < 2 * fit["x_mb"],
        )
        for name, fit in (("float32 array", array), ("memory map", memmap))
    ]


def _tasks(few: Result, many: Result) -> list[Check]:
    return [_ratio("ten times the tasks: at most 12 times the time", many, few, "seconds", lambda r: r <= 12)]


def _within(megabytes: int, fit: Result) -> list[Check]:
    return [
        (f"peak under {megabytes} MB", f"{fit['peak_mb']:.0f} MB", fit["peak_mb"] < megabytes),
        ("done in a minute", f"{fit['seconds']:.1f} s", fit["seconds"] <= 60),
    ]


def _text(ours: Result, logistic: Result) -> list[Check]:
    both = f"{ours['error']:.2f}% and {logistic['error']:.2f}%"
    return [*_within(1500, ours), ("our error, and logistic regression's", both, None)]


def _budget(tight: Result, roomy: Result) -> list[Check]:
    added, streamed = tight["peak_mb"] - tight["before_mb"], tight["streamed_rounds"]
    difference = abs(tight["objective"] - roomy["objective"]) / max(tight["objective"], roomy["objective"])
    proven = max(tight["gap"], roomy["gap"])
    return [
        ("past the budget, the loss is streamed", f"{streamed} of {tight['rounds']} rounds", streamed > 0),
        ("the fit adds at most its 32 MB budget and 32 MB more", f"{added:.0f} MB", added <= 64),
        (
            f"the objectives agree within the proven gap, {proven:.1e}",
            f"{difference:.1e}",
            difference <= proven,
        ),
    ]


def _refusal(fit: Result) -> list[Check]:
    message = fit["refusal"] or "not refused"
    return [
        ("refused, naming the setting that helps", message, "n_components" in message),
        ("refused within 2 s", f"{fit['seconds']:.2f} s", bool(fit["refusal"]) and fit["seconds"] < 2),
    ]


def _sampling_case(problem: str, caps: tuple[int, ...], stays_exact: bool) -> Case:
    settings = ({"max_anchors": None}, {}, *({"max_anchors": cap} for cap in caps))
    return Case(tuple(Fit(problem, each) for each in settings), partial(_sampling, stays_exact=stays_exact))


def _budget_case(problem: str, tol: float) -> Case:
    # At the default gap, almost any two answers would agree.
    shared = {"tol": tol, "max_anchors": None, "retarget": 0}
    fits = (Fit(problem, {"max_memory": budget * MB, **shared}, random_labels=True) for budget in (32, 8000))
    return Case(tuple(fits), _budget)


_BRIEF = {"max_anchors": 2000, "max_iter": 2}
_EXACT = {"max_anchors": None}  # or the larger problem would be sampled, and cheap
CASES = {
    "sampling-letter": _sampling_case("letter", (7000, 3000, 1000), stays_exact=True),
    "sampling-generated": _sampling_case("generated-50000x50", (10_000, 3000), stays_exact=False),
    "tasks": Case(
        (
            Fit("generated-4000x50x20", _EXACT),
            Fit("generated-40000x50x200", _EXACT),
        ),
        _tasks,
        repeated=True,
    ),
    "wide": Case((Fit("generated-20000x768x10", {"n_components": 64}),), partial(_within, 1000)),
    "wide-tasks": Case((Fit("generated-50000x768x1000"),), partial(_within, 2000)),
    "text": Case((Fit("text"), Fit("text", probe="logistic")), _text),
    # Without a penalty, every task's block is square.
    "refusal": Case((Fit("generated-20000x2000x1000", {"gamma": 0}, probe="refusal"),), _refusal),
    "no-copy": Case(
        tuple(Fit("generated-200000x100", _BRIEF, probe="arrays", memmap=on) for on in (False, True)),
        _no_copy,
    ),
    "budget-small": _budget_case("generated-4000x16", 1e-3),
    "budget": _budget_case("generated-20000x16", 1e-2),
    "rows-ten-tasks": Case((Fit("generated-100000x50x10"), Fit("generated-1000000x50x10")), _rows),
    "rows-one-task": Case((Fit("generated-100000x50"), Fit("generated-1000000x50")), _rows),
    "ten-million": Case((Fit("generated-1000000x16"), Fit("generated-10000000x16")), _rows),
}
