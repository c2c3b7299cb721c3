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

Everything public is listed here, in the words of `help()`. Names with a leading underscore may change.
[Concepts](concepts.md) defines the terms, and [Input in Python](input.md) says what X and y may be.
Every estimator also has scikit-learn's usual methods.
Fitted attributes only show the model: assigning to one does not change it.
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


class Page:
    """What has been said once is afterwards only named, with a link."""

    def __init__(self) -> None:
        self._homes: dict[Any, str] = {}

    def _first_said(self, owner: str, things: dict[str, Any]) -> tuple[list[str], list[str]]:
        """The names of the things that are new, and lines that point to the others."""
        new, old = [], dict[str, list[str]]()
        for name, content in things.items():
            home = self._homes.setdefault((name, content), owner)
            (new if home == owner else old.setdefault(home, [])).append(name)
        return new, [
            f"As in [{home}](#{home.lower().replace('.', '')}): {', '.join(f'`{name}`' for name in names)}."
            for home, names in old.items()
        ]

    def _table(self, owner: str, title: str, section: str) -> Iterator[str]:
        entries = entries_of(section)
        new, pointers = self._first_said(owner, entries)
        if new:
            cells = ((f"`{name}`", *map(_flowed, entries[name])) for name in new)
            lines = [(title, "Type", "Meaning"), ("---",) * 3, *cells]
            yield "\n".join(f"| {' | '.join(own.replace('|', '&#124;') for own in line)} |" for line in lines)
        yield from [" ".join(pointers)] if pointers else []

    def describe(self, name: str, subject: Any, level: str = "##") -> Iterator[str]:
        opening, sections = sections_of(subject.__doc__)
        yield from (f"{level} {name}", _flowed(opening))
        if not inspect.isclass(subject):
            parameters = inspect.signature(subject).parameters.values()
            bare = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
            yield f"`{subject.__name__}{inspect.Signature(bare)}`"
        yield from self._table(name, "Parameter", sections.get("Parameters", ""))
        yield from self._table(name, "Attribute", sections.get("Attributes", ""))
        if entries_of(returned := sections.get("Returns", "")).keys() - {"self"}:
            yield from self._table(name, "Result", returned)
        elif returned and not returned.startswith("self"):
            kind, text = returned.split("\n", 1)
            yield f"Returns: {kind}. {_flowed(text)}"
        yield from map(_flowed, filter(None, [sections.get("Notes")]))
        if inspect.isclass(subject):
            methods = methods_of(subject)
            new, pointers = self._first_said(name, {key: own.__doc__ for key, own in methods.items()})
            yield from [f"Methods. {' '.join(pointers)}"] if pointers else []
            for method in sorted(new, key=lambda own: not own.startswith(("fit", "predict"))):
                yield from self.describe(f"{name}.{method}", methods[method], "###")


def text() -> str:
    page, objects = Page(), public_objects()
    contents = ", ".join(f"[{name}](#{name.lower().replace('.', '')})" for name in objects)
    parts = [part for name, subject in objects.items() for part in page.describe(name, subject)]
    return "\n\n".join([OPENING.strip(), contents, *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
