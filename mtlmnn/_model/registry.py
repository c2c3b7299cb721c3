"""Finding the classes of a folder, so that a new one needs only its own file."""

import importlib
import inspect
import pkgutil
import sys
from typing import Any, TypeVar

Kind = TypeVar("Kind")


def classes_by_name(package: str, base: type[Kind]) -> dict[Any, type[Kind]]:
    """Every subclass of `base` in the package's modules that gives itself a `name`."""
    found: dict[Any, Any] = {}
    for module in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
        for _, kind in inspect.getmembers(importlib.import_module(module.name), inspect.isclass):
            if base in kind.__mro__ and "name" in vars(kind):
                found[vars(kind)["name"]] = kind
    return found
