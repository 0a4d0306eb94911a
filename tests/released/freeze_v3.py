"""Makes the fixtures in `v3/`, with the code of the release that they stand for:

    git archive c79d84a | tar -x -C OLD
    PYTHONPATH=OLD/models:OLD/training:OLD/service:OLD/cli:OLD/tests python freeze_v3.py v3

Never run it with later code: the fixtures would prove nothing.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import freeze_v2
from freeze_v2 import OPTIONS, PROGRAMS, QUERIES, ROWS, RelativePath, conversation, make_stores

from shotpick import Client, Columns, Selector, build_index
from shotpick.encoders import hub
from shotpick_training import train
from support.planted import PlantedLLM, quick_settings
from support.rows import write_rows
from support.servers import ADMIN_KEY, WRITABLE, Server

MISSED = "this is Hannah Weiss"
"""That release's masking let it through."""


def agent_log():
    log = [conversation(*pair) for pair in enumerate(ROWS[:24])]
    log[0]["messages"][0]["content"] += f", {MISSED}"
    return log


def make_bundles():
    settings = quick_settings("encoder", Path("scratch"), budget=200)
    train(ROWS, "bundles/aim", llm=PlantedLLM(), settings=settings)
    settings = quick_settings("encoder", Path("scratch"), picks="compose")
    train(PROGRAMS, "bundles/compose", llm=None, settings=settings)
    write_rows(Path("log.jsonl"), agent_log())
    train("log.jsonl", "bundles/agent", llm=None, settings=settings)
    build_index("log.jsonl", "bundles/kept", encoder="encoder", columns=Columns(keep_values=True))
    for size in (40, 50, 60):
        build_index(ROWS[:size], "bundles/knn", encoder="encoder")
    answers = {}
    for name in ("aim", "compose", "agent", "kept", "knn"):
        selector = Selector.load(f"bundles/{name}")
        requests = [{"query": row.input, **options} for row in QUERIES[:3] for options in OPTIONS]
        answers[name] = [[r, selector.select(**r).model_dump()] for r in requests]
    return answers


def use_the_agent():
    """Leave an agent's server with an added example, a proposal, and a record with no feedback."""
    options = "--record", "--record-days", 36500, "--state-dir", Path("state").absolute()
    with Server(Path("bundles/agent").absolute(), *options, env=WRITABLE) as server:
        admin, turns = Client(server.url, api_key=ADMIN_KEY), agent_log()[0]["messages"]
        call = {"name": "find_user", "arguments": {"user": "guest_7100"}}
        admin.add([{"id": "own", "input": "look for Zorvia Quillbrand", "output": call}])
        admin.feedback(admin.select(turns[:1]).selection_id, 0, correction=call)
        unscored = admin.select(turns[:3]).selection_id
        admin.export("export-agent.jsonl")
        server.process.terminate()
        server.process.wait()
    return {"unscored": unscored}


def on_a_copy(*options, use=freeze_v2.use):
    """Fill the stores, and then put back the bundles, which a purge rewrites."""
    shutil.copytree("bundles", "scratch/bundles")
    seen = use(*options)
    shutil.rmtree("bundles")
    shutil.move("scratch/bundles", "bundles")
    return seen


def main():
    encoder = Path(__file__).with_name("v1").absolute() / "encoder"
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    shutil.copytree(encoder, "encoder")
    hub.Path = RelativePath
    freeze_v2.METADATA_CHARS = 16000  # That release limits them.
    freeze_v2.use = on_a_copy
    answers = make_bundles()
    seen, keys = make_stores()
    seen["agent"] = use_the_agent()
    for name, value in {"answers": answers, "served": seen, "redis": keys}.items():
        Path(f"{name}.json").write_text(json.dumps(value) + "\n")
    shutil.rmtree("scratch")
    for note in Path("state").glob("*.bundle.json"):  # They hold this folder's path.
        note.unlink()


if __name__ == "__main__":
    main()
