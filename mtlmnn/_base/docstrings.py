"""Completing numpydoc docstrings, so that what several of them share is written once."""

import inspect
import re
from typing import Any, TypeVar

from . import descriptions

Documented = TypeVar("Documented")

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*?) : (.*)((?:\n +\S.*)+)", re.MULTILINE)


def sections_of(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the text before the first heading, and that under each heading by its title."""
    opening, *rest = _HEADING.split(inspect.cleandoc(docstring))
    return opening.strip(), {title: text.strip() for title, text in zip(rest[::2], rest[1::2], strict=True)}


def entries_of(section: str) -> dict[str, tuple[str, str]]:
    """Return each entry of a section by its name, as its type and its indented description."""
    return {name: (kind, text) for name, kind, text in _ENTRY.findall(section)}


_SHARED = entries_of(descriptions.__doc__ or "")


def documented(subject: Documented) -> Documented:
    """Lists every parameter with its default, and expands the bare names under "Attributes".

    What the docstring does not describe itself comes from the class's parents, or else from `descriptions`.
    """
    target: Any = subject
    if target.__doc__ is None:  # under python -OO
        return subject
    opening, sections = sections_of(target.__doc__)
    known = dict(_SHARED)
    for parent in reversed(getattr(target, "__mro__", ())):
        if parent.__module__.startswith("mtlmnn.") and parent.__doc__:
            for title in ("Parameters", "Attributes"):
                known |= entries_of(sections_of(parent.__doc__)[1].get(title, ""))
    known |= entries_of(sections.pop("Parameters", ""))
    lines = []
    for name, parameter in inspect.signature(target).parameters.items():
        if name != "self":
            name = "**" * (parameter.kind is parameter.VAR_KEYWORD) + name
            kind, text = known[name]
            default = "" if parameter.default is parameter.empty else f", default={parameter.default!r}"
            lines.append(f"{name} : {kind.split(', default=')[0]}{default}".replace("'", '"') + text)
    if "Attributes" in sections:
        names = re.findall(r"\w+", _ENTRY.sub(r"\1", sections["Attributes"]))
        sections["Attributes"] = "\n".join(f"{name} : {''.join(known[name])}" for name in names)
        for name in (name for name in names if isinstance(vars(target).get(name), property)):
            vars(target)[name].__doc__ = inspect.cleandoc(known[name][1])
    sections = {"Parameters": "\n".join(lines)} | sections
    parts = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items() if text)
    target.__doc__ = "\n\n".join([opening, *parts]) + "\n"
    return subject
