from pathlib import Path


def test_inspect(run, model):
    status, out, err = run("inspect model.npz --plot model.png")
    assert (status, err) == (0, "")
    assert "'007', 'Na', 'None', 'hId', 'hid'" in out and out.splitlines()[-1].split() == ["2", "75", "5"]
    assert Path("model.png").read_bytes().startswith(b"\x89PNG")


def test_demo(run):
    status, out, err = run("demo")
    assert (status, err) == (0, "")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    errors = dict(zip(rows["task"], map(float, rows["mean"]), strict=True))
    assert errors["tuned"] < 6 < min(errors["logistic"], errors["forest"])
    assert errors["mt-LMNN"] < 10 < 14 < errors["Euclidean"]
    assert {"1", "5", "seconds", "proven"} <= set(rows)
