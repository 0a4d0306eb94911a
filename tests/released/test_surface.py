"""A program that follows the last release's docs still works."""

import json
from pathlib import Path

import surface

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


def accepts(new, old):
    """Tell whether every call that fits the parameters `old` fits `new`."""

    def name(parameter):
        return parameter.strip("*?")

    by_place = [[name(p) for p in side if p[0] != "*"] for side in (new, old)]
    required = [{name(p) for p in side if p[-1] != "?"} for side in (new, old)]
    return (
        by_place[0][: len(by_place[1])] == by_place[1]
        and {*map(name, old)} <= {*map(name, new)}
        and required[0] <= required[1]
    )


def test_functions_and_their_parameters():
    now = surface.functions()
    assert [
        name for name, old in RELEASED["functions"].items() if not accepts(now[name], old)
    ] == []


def test_flags_and_routes():
    for kind, found in {"flags": surface.flags(), "routes": surface.routes()}.items():
        for name, words in RELEASED[kind].items():
            assert set(words) <= set(found[name]), name
