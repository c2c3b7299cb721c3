"""Every example runs, and prints what the manual says: in docstrings, on its pages, and in `examples/`."""

import doctest
import importlib
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest
from sklearn.feature_extraction.text import HashingVectorizer

import mtlmnn
from mtlmnn._cli import main

ROOT = Path(__file__).parents[2]
# Code, and the block of text right after it, which is what it prints.
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
DECIMAL = re.compile(r"(-?\d+\.\d+)")
WORD = re.compile(r"[A-Za-z]{2,}")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
PACKAGE = Path(mtlmnn.__file__).parent
MODULES = [
    ".".join(source.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for source in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in source.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_prints(printed, shown):
    """Rounding differs between processors and can tip a fit's choices, so decimals have some room."""
    found, wanted = (DECIMAL.split(" ".join(text.split())) for text in (printed, shown))
    assert found[::2] == wanted[::2], printed
    numbers = [float(number) for number in wanted[1::2]]
    assert [float(number) for number in found[1::2]] == pytest.approx(numbers, rel=0.02, abs=0.021), printed


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    failed, attempted = doctest.testmod(importlib.import_module(name), verbose=False)
    assert attempted > 0
    assert failed == 0


def run_commands(text, capsys):
    """Return what a block's `mtlmnn` commands print. Other programs, such as pip, are left out."""
    for line in text.splitlines():
        if line.startswith("mtlmnn "):
            assert main(shlex.split(line, comments=True)[1:]) == 0, capsys.readouterr().err
    return capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys):
    text, namespace = page.read_text("utf-8"), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        language, code, shown = block.groups()
        if language == "python":
            # Blank lines in front make a traceback point at the line of the page.
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, str(page), "exec"), namespace)
            assert_prints(capsys.readouterr().out, shown or "")
        elif (printed := run_commands(code, capsys)) and shown:
            # Commands also print times, so only their words are compared.
            assert WORD.findall(printed) == WORD.findall(shown)


def assert_script_output(name, printed):
    """The script printed what its docstring shows, and saved its picture."""
    assert_prints(printed, shown_by(name))
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")


def shown_by(name):
    return re.search(
        r'It prints:\n(.*?)"""', (ROOT / "examples" / f"{name}.py").read_text("utf-8"), re.DOTALL
    )[1]


@pytest.mark.parametrize("name", ["people", "dirty_table"])
def test_script(name, capsys):
    plt.switch_backend("agg")
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    plt.close("all")
    assert_script_output(name, capsys.readouterr().out)


def test_script_with_sentences(capsys, monkeypatch):
    """Counts of letters stand in for the sentence encoder, which is a large download."""
    counts = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 3), n_features=64)
    encoder = SimpleNamespace(encode=lambda texts: counts.transform(texts).toarray())
    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=lambda _: encoder)
    )
    runpy.run_path(str(ROOT / "examples" / "customers.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "answers that changed: 0\n" in printed and printed.endswith("shops left: 49\n")


@pytest.mark.skipif(sys.platform != "linux", reason="the test extra has faiss only on Linux")
def test_script_with_faiss():
    """It runs in a separate process, since faiss loads another OpenMP."""
    command = [sys.executable, ROOT / "examples" / "embeddings.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MPLBACKEND": "agg"})
    assert done.returncode == 0, done.stderr
    assert_script_output("embeddings", done.stdout)
