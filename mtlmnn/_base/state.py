"""A fitted estimator as the plain values of a model file. docs/file-formats.md gives their names."""

from typing import Any

from sklearn import config_context

from .base import Estimator

_INPUT = {"n_features": "n_features_in_", "feature_names": "feature_names_in_", "encoder": "_encoder"}


def to_state(estimator: Estimator) -> dict[str, Any]:
    """Return the estimator's parameters, model and scikit-learn settings."""
    rest = estimator.__getstate__()
    parameters = {name: rest.pop(name) for name in estimator.get_params(deep=False)}
    return {
        "parameters": parameters,
        "input": {key: rest.pop(name, None) for key, name in _INPUT.items()},
        "model": rest.pop("_model"),
        "output": output_setting(estimator),
        "requests": _requests(estimator),
        "attributes": {name: value for name, value in rest.items() if not name.startswith("_")},
    }


def from_state(kind: type[Estimator], state: dict[str, Any], version: int) -> Estimator:
    """Return the estimator that `to_state` has described, in a file of this format version."""
    recorded = {_INPUT[key]: value for key, value in state["input"].items() if value is not None}
    model = {"_model": state["model"], "_format_version": version}
    estimator = restored(kind, state["attributes"] | state["parameters"] | recorded | model)
    with config_context(enable_metadata_routing=True):
        for method, requests in state["requests"].items():
            getattr(estimator, f"set_{method}_request")(**requests)
    return with_output_setting(estimator, state["output"])


def restored(kind: type[Estimator], pickled: dict[str, Any]) -> Estimator:
    """Return the estimator whose pickle holds this state."""
    estimator = kind.__new__(kind)
    estimator.__setstate__(pickled)
    return estimator


def _requests(estimator: Estimator) -> dict[str, dict[str, Any]]:
    """Return what `set_*_request` would have to be given to repeat the estimator's routing of metadata."""
    if not hasattr(estimator, "_metadata_request"):
        return {}
    setters = (name for name in dir(type(estimator)) if name.startswith("set_") and name.endswith("_request"))
    routing, methods = estimator.get_metadata_routing(), [name[4:-8] for name in setters]
    return {method: dict(getattr(routing, method).requests) for method in methods}


def output_setting(transformer: Any) -> str | None:
    """Return what `set_output(transform=...)` was given, or None."""
    return getattr(transformer, "_sklearn_output_config", {}).get("transform")


def with_output_setting(transformer: Any, output: str | None) -> Any:
    """Return the transformer, after giving it such a setting."""
    return transformer if output is None else transformer.set_output(transform=output)
