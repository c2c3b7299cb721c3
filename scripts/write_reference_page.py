"""Writes docs/reference.md from the docstrings. A test holds the page to them."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mtlmnn
from mtlmnn._base.docstrings import entries_of, sections_of

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
FIRST = (
    "MultiTaskLMNNClassifierCV",
    "MultiTaskLMNNClassifier",
    "MultiTaskKernelRegressor",
    "MultiTaskLMNN",
    "LMNN",
    "MultiTaskSVC",
)
OPENING = """# Reference

<!-- Written by scripts/write_reference_page.py. Change the docstrings, and run it again. -->

Everything public is listed here, in the words of `help()`, and each entry is complete in itself. Names with a
leading underscore may change. Every estimator also has scikit-learn's usual methods. Fitted attributes only
show the model: assigning to one does not change it. The [glossary](guide.md#glossary) defines the terms.
"""


def public_objects() -> dict[str, Any]:
    found = {name: getattr(mtlmnn, name) for name in (*FIRST, *mtlmnn.__all__)}
    for name in [name for name, own in found.items() if inspect.ismodule(own)]:
        module = found.pop(name)
        found |= {f"{name}.{member}": getattr(module, member) for member in module.__all__}
    return found


def methods_of(kind: type) -> dict[str, Any]:
    """Without those that scikit-learn provides."""
    members = inspect.getmembers(kind, inspect.isfunction)
    return {name: own for name, own in members if name[0] != "_" and own.__module__.startswith("mtlmnn.")}


def _flowed(text: str) -> str:
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))


def _signature(subject: Any) -> str:
    parameters = inspect.signature(subject).parameters.values()
    bare = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
    return f"`{subject.__name__}{inspect.Signature(bare)}`"


def _listing(title: str, section: str) -> Iterator[str]:
    """Yield a section's title and its entries as a list. A result may have a type and no name."""
    if entries := entries_of(section):
        items = [f"- `{name}` (*{kind}*): {_flowed(text)}" for name, (kind, text) in entries.items()]
    else:
        kind, _, text = section.partition("\n")
        items = [f"- *{kind}*: {_flowed(text)}"]
    yield from (f"**{title}**", "\n".join(items))


def describe(name: str, subject: Any, level: str = "##") -> Iterator[str]:
    """Yield the paragraphs for a function, or for a class and its methods."""
    opening, sections = sections_of(subject.__doc__)
    yield from (f"{level} {name}", _signature(subject), _flowed(opening))
    for title in ("Parameters", "Attributes", "Returns"):
        if title in sections:
            yield from _listing(title, sections[title])
    if "Notes" in sections:
        yield _flowed(sections["Notes"])
    if "Examples" in sections:
        yield f"```pycon\n{sections['Examples']}\n```"
    if inspect.isclass(subject) and (methods := methods_of(subject)):
        names = sorted(methods, key=lambda own: not own.startswith(("fit", "predict")))
        yield "**Methods:** " + ", ".join(_link(own, f"{name}.{own}") for own in names)
        for own in names:
            yield from describe(f"{name}.{own}", methods[own], "###")


def _link(text: str, heading: str) -> str:
    return f"[{text}](#{heading.lower().replace('.', '')})"


def text() -> str:
    objects = public_objects()
    parts = [part for name, subject in objects.items() for part in describe(name, subject)]
    return "\n\n".join([OPENING.strip(), ", ".join(_link(name, name) for name in objects), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
