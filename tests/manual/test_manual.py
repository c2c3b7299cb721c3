"""The docstrings are complete, the reference page is theirs, and the manual's links lead somewhere."""

import inspect
import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

import samples
from mtlmnn._base.docstrings import entries_of, sections_of

ROOT = Path(__file__).parents[2]
WRITER = runpy.run_path(str(ROOT / "scripts" / "write_reference_page.py"))
PUBLIC = WRITER["public_objects"]()
CLASSES = {name: own for name, own in PUBLIC.items() if inspect.isclass(own)}


def test_the_reference_page_is_up_to_date():
    assert WRITER["PAGE"].read_text("utf-8") == WRITER["text"](), "run scripts/write_reference_page.py"


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_and_result_is_described(name):
    methods = WRITER["methods_of"](PUBLIC[name]) if name in CLASSES else {}
    for subject in (PUBLIC[name], *methods.values()):
        signature, sections = inspect.signature(subject), sections_of(subject.__doc__)[1]
        described = [own.lstrip("*") for own in entries_of(sections.get("Parameters", ""))]
        assert described == [own for own in signature.parameters if own != "self"], subject
        assert ("Returns" in sections) == (signature.return_annotation is not None), subject
        assert ".md" not in subject.__doc__  # the wheel has no manual


@pytest.mark.parametrize("name", CLASSES)
def test_the_attributes_that_are_described_are_those_of_a_fit(name):
    X, y, _ = samples.tasks(n=60, separation=3)
    model = CLASSES[name]().fit(pd.DataFrame(X, columns=list("abcd")), y)
    described = entries_of(sections_of(CLASSES[name].__doc__)[1]["Attributes"])
    assert set(described) == {own for own in dir(model) if own.endswith("_") and not own.startswith("_")}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("bench/results/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if "bench/" in path and not (ROOT / "bench").exists():  # as in the sdist
                continue
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
