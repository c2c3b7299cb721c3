"""Calls and flags that a release accepted keep their meaning."""

import json
from pathlib import Path

import pytest

import released

SURFACES = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("*/surface.json"))
}
CALLS = [(release, name) for release, old in SURFACES.items() for name in old if name.startswith("mtlmnn.")]
# Defaults that are now "auto", as every `unseen_task` is. CHANGELOG.md says how to get the earlier ones.
NOW_CHOSEN = {
    "mtlmnn.MultiTaskLMNNClassifierCV": ("n_neighbors", "gamma0s", "gammas", "reference"),
    "mtlmnn.MultiTaskLMNNClassifier": ("reference",),
}


@pytest.fixture(scope="module")
def surface():
    return released.surface(released.command_parser())


@pytest.mark.parametrize(("release", "name"), CALLS)
def test_a_released_call_keeps_its_meaning(release, name, surface):
    """Parameters may be added only with a default, and after every positional one."""
    old, new = SURFACES[release][name], surface[name]
    old = [
        [*own[:2], "'auto'"] if own[0] in (*NOW_CHOSEN.get(name, ()), "unseen_task") else own for own in old
    ]
    positional = [own for own in old if own[1] == "POSITIONAL_OR_KEYWORD"]
    assert new[: len(positional)] == positional
    assert [own for own in old if own not in new] == []
    assert [own for own in new if own not in old and own[2] is None] == []


@pytest.mark.parametrize("release", SURFACES)
def test_released_flags_keep_their_meaning(release, surface):
    before = SURFACES[release]
    for name, old in before.items():
        if name.startswith("mtlmnn ") and old and name != "mtlmnn fit --tune":  # that is now the default
            assert surface[name][:3] == old[:3], name
            assert set(old[3]) <= set(surface[name][3]), name
    added = {name: facts for name, facts in surface.items() if name not in before}
    commands = tuple(f"{name} " for name, facts in before.items() if name.startswith("mtlmnn ") and not facts)
    assert [name for name, facts in added.items() if name.startswith(commands) and facts[2]] == []
