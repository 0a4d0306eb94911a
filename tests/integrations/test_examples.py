"""The scripts in `examples/` run as they are."""

import runpy
from functools import partial
from pathlib import Path

import pytest

import shotpick_training as training
from support.quick_cli import FEW_STEPS

PRINTS = {
    "agent_step.py": "calls: find_order",
    "classify.py": "Input: I was charged twice\nOutput: billing",
    "own_llm.py": "Output: billing",
}


@pytest.mark.parametrize(
    "script", sorted((Path(__file__).parents[2] / "examples").glob("*.py")), ids=lambda p: p.name
)
def test_it_runs(script, capsys, monkeypatch):
    monkeypatch.setattr(training, "TrainSettings", partial(training.TrainSettings, **FEW_STEPS))
    runpy.run_path(str(script))
    assert PRINTS[script.name] in capsys.readouterr().out
