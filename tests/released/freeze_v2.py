"""Makes the fixtures in `v2/`, with the code of the release that they stand for:

    git archive cf05e78 | tar -x -C OLD
    PYTHONPATH=OLD/models:OLD/training:OLD/service:OLD/cli:OLD/tests python freeze_v2.py v2

Never run it with later code: the fixtures would prove nothing.
"""

import base64
import json
import os
import shutil
import sys
from pathlib import Path

from shotpick import Client, Example, Selector, build_index, read_examples
from shotpick.encoders import hub
from shotpick_training import train
from shotpick_training.evaluation import EvalSettings, evaluate
from support.planted import PlantedLLM, quick_settings
from support.redis_server import RedisServer
from support.rows import topic_rows, write_rows
from support.servers import ADMIN_KEY, WRITABLE, Server

ROWS = [
    Example(id=e.id, input=e.input, output=e.output, metadata={"n": i % 3})
    for i, e in enumerate(topic_rows(60))
]
PROGRAMS = [
    row.model_copy(update={"output": f"file({row.output}, {row.input.split()[n % 4]})"})
    for n, row in enumerate(ROWS)
]
METADATA_CHARS = 20000
QUERIES = topic_rows(6, seed=1)
OPTIONS = [{}, {"min_shots": 4, "format": "messages"}, {"filter": {"n": 1}, "max_per_output": 1}]


class RelativePath(type(Path())):
    """Keeps the folder that this runs in out of the manifests."""

    def resolve(self):
        return self


def conversation(number, row):
    def call(name, **arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        made = {"id": f"{name}{number}", "type": "function", "function": function}
        return {"role": "assistant", "tool_calls": [made]}

    user = f"guest_{7100 + number}"
    found = {"user": user, "email": f"guest{number}@example.org", "tier": "gold"}
    turns = [
        {"role": "user", "content": f"{row.input} for {user}"},
        call("find_user", user=user),
        {"role": "tool", "tool_call_id": f"find_user{number}", "content": json.dumps(found)},
        call(f"order_{row.output}", user=user, count=2),
        {"role": "tool", "tool_call_id": f"order_{row.output}{number}", "content": "done"},
        {"role": "assistant", "content": "It is on its way."},
    ]
    return {"messages": turns}


def make_bundles():
    settings = quick_settings("encoder", Path("cache"), budget=200)
    train(ROWS, "bundles/aim", llm=PlantedLLM(), settings=settings)
    settings = quick_settings("encoder", Path("scratch"), picks="compose")
    train(PROGRAMS, "bundles/compose", llm=None, settings=settings)
    write_rows(Path("log.jsonl"), [conversation(*pair) for pair in enumerate(ROWS[:24])])
    build_index("log.jsonl", "bundles/logs", encoder="encoder")
    for size in (40, 50, 60):
        build_index(ROWS[:size], "bundles/knn", encoder="encoder")
    answers = {}
    for name in ("aim", "compose", "logs", "knn"):
        selector = Selector.load(f"bundles/{name}")
        requests = [{"query": row.input, **options} for row in QUERIES[:3] for options in OPTIONS]
        answers[name] = [[r, selector.select(**r).model_dump()] for r in requests]
    return answers


def use(*options):
    """Fill a server's stores, and return what it then shows."""
    bundle = Path("bundles/knn").absolute()
    with Server(bundle, "--record", "--record-days", 36500, *options, env=WRITABLE) as server:
        admin, acme = (Client(server.url, api_key=ADMIN_KEY, namespace=n) for n in (None, "acme"))
        admin.add([{"id": "a", "input": "dog cat red", "output": "pet", "metadata": {"n": 1}}])
        acme.add(
            [
                {
                    "id": "s0-0002",
                    "input": "oslo",
                    "output": [1],
                    "metadata": {"x": "y" * METADATA_CHARS},
                }
            ]
        )
        admin.remove("s0-0001")
        admin.purge()  # So that there is a snapshot, and edits after it.
        acme.add([{"id": "own", "input": "plum saw", "output": "odd"}])
        admin.add([{"id": "b", "input": "rome lima", "output": "city"}])
        newest, older, _ = (found["version"] for found in admin.versions())
        admin.set_traffic({newest: 1, older: 2, "knn": 1})
        seen = {}
        for name, client in {"": admin, "acme": acme}.items():
            made = [client.select(row.input, unit=row.id).selection_id for row in QUERIES]
            client.feedback(made[0], 1, answer=QUERIES[0].output)
            for one in made[1:4]:
                client.feedback(one, 0, answer="tool", correction="mended")
            client.dismiss(made[3])
            client.export(exported := Path(f"export{name and '-'}{name}.jsonl"))
            seen[name] = {
                "pool": exported.read_text().splitlines()[1:],
                "scores": client.outcomes(),
                "outcomes": [outcome.model_dump() for outcome in client.export_outcomes()],
                "proposals": client.proposals(),
                "unscored": made[4],
            }
        seen = {"namespaces": seen, "traffic": admin.traffic()}
        server.process.terminate()
        server.process.wait()
    return seen


def make_stores():
    Path("scratch").mkdir(exist_ok=True)
    with RedisServer(Path("scratch").absolute()) as redis:
        seen = {"redis": use("--redis-url", redis.url, "--no-cache")}
        keys = {
            key.decode(): base64.b64encode(redis.client.dump(key)).decode()
            for key in redis.client.scan_iter()
        }
    return seen | {"sqlite": use("--state-dir", Path("state").absolute())}, keys


def main():
    encoder = Path(__file__).with_name("v1").absolute() / "encoder"
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    shutil.copytree(encoder, "encoder")
    hub.Path = RelativePath
    write_rows(Path("rows.jsonl"), ROWS)
    write_rows(Path("test.jsonl"), QUERIES)
    answers = make_bundles()
    report = evaluate(
        Selector.load("bundles/aim"),
        read_examples("test.jsonl"),
        llm=PlantedLLM(),
        settings=EvalSettings(["policy"], cache_dir=Path("cache")),
    )
    Path("report.json").write_text(report.model_dump_json())
    seen, keys = make_stores()
    for name, value in {"answers": answers, "served": seen, "redis": keys}.items():
        Path(f"{name}.json").write_text(json.dumps(value) + "\n")
    shutil.rmtree("scratch")


if __name__ == "__main__":
    main()
