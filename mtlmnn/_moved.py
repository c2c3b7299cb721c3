"""Modules that released pickles name and that no longer exist. Importing this makes those names resolve."""

import importlib
import sys
from types import ModuleType
from typing import Any

# Each former module, with the one that defines its classes now.
_NEW_HOMES = {
    "_metrics": "_base.migrations",
    "_labelled": "_base.migrations",
    "_feature_space": "_base.migrations",
    "_io.columns": "_base.migrations",
    "_io.prepare": "_pipeline",
    "_model.columns.asinh": "_preprocessing.scalers",
    "_model.columns.rank": "_preprocessing.scalers",
    # Python imports a module's parent packages first.
    "_io": "_pipeline",
    "_model.columns": "_preprocessing.scalers",
}


class _MovedModule(ModuleType):
    """Imports the new home only when a pickle asks for a class, since that imports scikit-learn."""

    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():  # tools such as `inspect` probe every loaded module for `__file__`
            raise AttributeError(name)
        home = _NEW_HOMES[self.__name__.removeprefix("mtlmnn.")]
        return getattr(importlib.import_module(f"mtlmnn.{home}"), name)


sys.modules.update({f"mtlmnn.{name}": _MovedModule(f"mtlmnn.{name}") for name in _NEW_HOMES})
