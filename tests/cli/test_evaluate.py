import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from mtlmnn._cli.evaluation import METHODS, comparison
from mtlmnn._cli.evaluation.comparison import draw_holdout, judge
from mtlmnn._cli.tables.training import TrainingTable

EVALUATE = "evaluate train.csv --label kind --task site --splits 2"
ADDED = ["tuned", "majority", "logistic", "forest"]


def test_evaluate_shows_that_a_learned_metric_helps(run, frame):
    report = json.loads(run(f"{EVALUATE} --json --plot errors.svg").out)
    assert list(report["tasks"]) == ["1", "2"]
    errors = {method: figures["error"] for method, figures in report["mean"].items()}
    assert list(errors) == ["euclidean", "per_task", "union", "mt_lmnn", *ADDED]
    assert errors["euclidean"] > 30 and errors["per_task"] < 5 and errors["mt_lmnn"] < 5
    lines = run(f"{EVALUATE} --methods euclidean,mt_lmnn").out.splitlines()
    mean_line = next(line for line in lines if line.startswith("mean"))
    assert mean_line.split()[1::2] == [f"{errors[method]:.1f}" for method in ("euclidean", "mt_lmnn")]
    assert "<svg" in Path("errors.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("flags", ["", "--reference pooled --standardize"])
def test_test_rows_do_not_leak(run, frame, flags):
    frame.assign(kind=np.random.default_rng(0).permutation(frame["kind"])).to_csv("train.csv", index=False)
    report = json.loads(run(f"{EVALUATE} --splits 1 --json --n-voters 1 {flags}").out)
    assert all(figures["error"] > 60 for figures in report["mean"].values())


def test_a_task_too_small_to_test_has_no_figure(run, frame):
    for site in (3, 5, 6, 7, 8):
        frame.loc[200 + site] = [site, site, 0.0, "hid"]
    for row in range(151, 171):
        frame.loc[row] = [4, row, 0.0, "hid"]
    frame.to_csv("train.csv", index=False)
    tasks = json.loads(run(f"{EVALUATE} --splits 1 --test-fraction 0.2 --json").out)["tasks"]
    # Few of the tasks of one row are tested.
    errors = [[figures["error"] for figures in tasks[name].values()] for name in "35678"]
    assert [None] * 8 in errors
    assert [figures["error"] for figures in tasks["4"].values()] == [0] * 8


@pytest.mark.parametrize(
    ("flags", "tasks"), [("--label kind", ["kind"]), ("--label kind,site", ["kind", "site"])]
)
def test_there_is_no_union_without_a_task_column(run, frame, flags, tasks):
    report = json.loads(run(f"evaluate train.csv {flags} --splits 1 --json").out)
    assert list(report["tasks"]) == tasks
    assert list(report["mean"]) == ["euclidean", "per_task", "mt_lmnn", *ADDED]


def report_of(run, frame, flags):
    frame.to_csv("t.csv", index=False)
    return json.loads(run(f"evaluate t.csv --label y --json {flags}").out)


def errors_of(report):
    return {method: figures["error"] for method, figures in report["mean"].items()}


@pytest.mark.parametrize("flags", ["", "--scale standard", "--scale rank", "--tune --splits 1"])
def test_units_alone_are_no_gain(run, flags):
    random, y = np.random.default_rng(0), np.arange(120) % 2
    frame = pd.DataFrame({"a": random.normal(6 * y), "b": 1e4 * random.normal(size=120), "y": y})
    report = report_of(run, frame, f"--methods euclidean,mt_lmnn,logistic {flags}")
    assert max(errors_of(report).values()) < 4 and report["verdict"]["helps"] is None


def test_scale_none_is_none_for_the_baseline_too(run):
    random, y = np.random.default_rng(0), np.arange(120) % 2
    frame = pd.DataFrame({"a": random.normal(6 * y), "b": 1e4 * random.normal(size=120), "y": y})
    assert errors_of(report_of(run, frame, "--methods euclidean --scale none"))["euclidean"] > 30


def test_a_rare_class_shows_in_the_majority_and_the_other_figures(run):
    frame = pd.DataFrame({"a": np.random.default_rng(0).normal(size=200), "y": np.arange(200) % 10 == 0})
    report = report_of(run, frame, "--methods majority,mt_lmnn")
    assert report["mean"]["majority"] == {
        "error": 10,
        "standard_error": 0,
        "balanced_accuracy": 50,
        "auc": 0.5,
    }
    last = run("evaluate t.csv --label y --methods majority,mt_lmnn").out.splitlines()[-1]
    assert last == report["verdict"]["sentence"] and not report["verdict"]["helps"]
    assert "always giving the commonest class" in last and "one class prevails" in last


def test_the_figures_are_scikit_learn_s():
    random = np.random.default_rng(0)
    y, proba, weight = random.integers(2, size=50), random.random(50), random.random(50)
    rows = {"split": 0, "task": 0, "class": y, "weight": weight, "m": (proba > 0.5) != y, "m proba": proba}
    found = comparison._score(pd.DataFrame(rows), "m").iloc[0]
    assert found[["error", "balanced_accuracy", "auc"]].tolist() == pytest.approx(
        [
            100 - 100 * metrics.accuracy_score(y, proba > 0.5, sample_weight=weight),
            100 * metrics.balanced_accuracy_score(y, proba > 0.5, sample_weight=weight),
            metrics.roc_auc_score(y, proba, sample_weight=weight),
        ]
    )


def test_every_method_ranks_the_right_class_first(run):
    y = np.arange(80) % 2
    frame = pd.DataFrame({"a": np.random.default_rng(0).normal(9 * y), "t": np.arange(80) // 40, "y": y})
    report = report_of(run, frame, "--task t --splits 1 --tune")
    assert {name: figures["auc"] for name, figures in report["mean"].items()} == dict.fromkeys(METHODS, 1) | {
        "majority": 0.5
    }


def test_the_verdict_goes_both_ways(run, frame):
    verdict = json.loads(run(f"{EVALUATE} --json --methods euclidean,mt_lmnn").out)["verdict"]
    assert verdict["helps"] and verdict["sentence"].startswith("Learning helps here: mt-LMNN errs")
    verdict = json.loads(run(f"{EVALUATE} --json --methods logistic,mt_lmnn --gamma0 inf --gamma inf").out)[
        "verdict"
    ]
    assert verdict["helps"] is False and verdict["sentence"].startswith("Learning does not help")


@pytest.mark.parametrize("repeats", [1, 8])
def test_the_noise_is_a_paired_interval_that_reused_rows_do_not_shrink(repeats):
    ours, rival = np.random.default_rng(0).random((2, 40)) < 0.3
    rows = pd.DataFrame(
        {"task": 0, "unit": range(40), "class": 0, "weight": 1, "tuned": ours, "forest": rival}
    )
    rows = pd.concat([rows.assign(split=number) for number in range(repeats)], ignore_index=True)
    found = judge(rows, ["tuned", "forest"], "rows", balanced=False)
    interval = stats.ttest_rel(100.0 * rival, 100.0 * ours).confidence_interval()
    assert (found["gain"] - found["noise"], found["gain"] + found["noise"]) == pytest.approx(interval)


@pytest.mark.parametrize(
    "flags",
    [
        "--ignore who",
        "--group who",
        "--task who --hold-out-tasks",
        "--task who --group who",
        "--ignore who --in-order",
    ],
)
def test_rows_that_belong_together_stay_on_one_side(run, flags):
    """Each person's rows are alike and have one class, but the classes follow no pattern."""
    random, who = np.random.default_rng(0), np.repeat(range(40), 5)
    frame = pd.DataFrame(random.normal(size=(40, 3))[who] + 0.01 * random.normal(size=(200, 3))).add_prefix(
        "x"
    )
    frame = frame.assign(who=who, y=random.integers(4, size=40)[who])
    errors = errors_of(report_of(run, frame, f"{flags} --splits 1"))
    assert min(errors.values()) > 40 and {"tuned", "forest"} <= set(errors)


def test_each_task_takes_its_turn_and_the_last_rows_are_each_task_s():
    table = TrainingTable(None, [], pd.DataFrame(np.eye(12)), np.zeros(12), np.tile(list("abc"), 4))
    tests = draw_holdout(table, "tasks", 0.3, 5, 0).tests
    assert sorted("".join(table.task[test]) for test in tests) == ["aaaa", "bbbb", "cccc"]
    assert np.flatnonzero(*draw_holdout(table, "last rows", 0.3, 5, 0).tests).tolist() == [
        9,
        10,
        11,
    ]


@pytest.mark.parametrize("n_tasks", [2, 7, 10, 49])
def test_leaving_one_task_out_tests_each_once_against_all_the_others(run, n_tasks):
    random = np.random.default_rng(0)
    site = np.repeat(range(n_tasks), random.integers(4, 40, n_tasks))
    frame = pd.DataFrame({"a": random.normal(size=len(site)), "site": site, "y": random.normal(site)})
    frame.to_csv("t.csv", index=False)
    report = json.loads(
        run("evaluate t.csv --target y --task site --leave-one-task-out --methods task_mean --json").out
    )
    assert report["splits"] == n_tasks
    for task, rows in frame.groupby("site"):
        error = 100 * ((rows.y - frame.y[site != task].mean()) ** 2).mean() / frame.y.var(ddof=0)
        assert report["tasks"][str(task)]["task_mean"]["error"] == pytest.approx(error)


def test_each_class_gives_its_share():
    y, task = np.repeat([0, 1, 0, 1], [10, 20, 30, 10]), np.repeat(["a", "b"], [30, 40])
    X = np.random.default_rng(0).normal(size=(70, 8))
    for test in draw_holdout(TrainingTable(None, [], pd.DataFrame(X), y, task), "rows", 0.3, 3, 0).tests:
        assert np.bincount(y[test]).tolist() == [12, 9]


def test_a_sorted_table_is_noticed_in_order(run):
    pd.DataFrame({"a": np.sin(range(30)), "y": np.arange(30) // 10}).to_csv("t.csv", index=False)
    evaluate = "evaluate t.csv --label y --in-order --methods majority --test-fraction"
    assert "is the table sorted" in run(f"{evaluate} .4").err
    assert "fewer than two classes" in run(f"{evaluate} 0.8").err


def test_settings_of_tasks_that_are_held_out(run, frame):
    flags = "--hold-out-tasks --gamma 1=5 --task-groups both=1,2 --class-weight hid=2"
    assert run(f"{EVALUATE} {flags} --methods mt_lmnn,union,forest").status == 0


def test_a_table_too_small_to_tune_on_still_has_the_other_methods(run):
    Path("t.csv").write_text("a,y\n1,p\n2,p\n8,q\n9,q\n")
    _, out, err = run("evaluate t.csv --label y --test-fraction 0.5 --json")
    assert "the tuned model is left out" in err and json.loads(out)["verdict"]["method"] == "mt_lmnn"
