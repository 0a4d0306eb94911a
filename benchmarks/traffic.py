"""Replays recorded traffic through the gateway, to see how many calls are skipped.

The upstream is a mock that gives each query the answer that a frontier model once gave it.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Literal

import httpx
import numpy as np
import openai
from pydantic import create_model

import results
from masking import rows_of
from shotpick import Selector
from shotpick.conversations.apis import CHAT
from shotpick.traffic.bounds import Checks, certified_threshold
from shotpick.traffic.calls import Question
from shotpick.traffic.records import CallMasker
from tables import markdown

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.servers import COMMAND, WRITABLE, Server
from support.upstream import Upstream, saying

TEMPLATE = 'Customer message:\n"""\n{}\n"""\nWhich intent is it?'
NAMES = ["Ilse Brandt", "Tomaso Ricci", "Wanjiru Kamau", "Kenji Mori", "Osei Boateng"]


class Application:
    """A classifier with a template, a schema, a date and a name. It makes other calls too."""

    def __init__(self, rows: list[dict]) -> None:
        self.answers = {TEMPLATE.format(row["input"]): row["answer"] for row in rows}
        self.labels = sorted({row["answer"] for row in rows})
        self.schema = create_model("Intent", intent=(Literal[(*self.labels,)], ...))
        self.rng = random.Random(0)

    def provide(self, heard):
        asked = heard.body["messages"][-1]["content"]
        if "response_format" in heard.body:
            return saying(json.dumps({"intent": self.answers[asked]}))(heard)
        return saying(f"In short: {asked[-30:]}")(heard)

    def messages(self, query: str) -> list[dict]:
        day, name = self.rng.randint(10, 28), self.rng.choice(NAMES)
        system = (
            f"You sort messages for a help desk. Today is 2026-03-{day}. The customer is {name}.\n"
            f'Answer as {{"intent": ...}} with one of: {", ".join(self.labels)}.'
        )
        asked = TEMPLATE.format(query)
        return [{"role": "system", "content": system}, {"role": "user", "content": asked}]

    def replay(self, url: str, rows: list[dict], upstream: Upstream) -> dict:
        """Send each row by OpenAI's SDK. Every tenth is followed by a call of another kind."""
        chat = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions
        seen, changed = [], 0
        for number, row in enumerate(rows):
            asked = {"model": "frontier", "messages": self.messages(row["input"])}
            raw = chat.with_raw_response.parse(**asked, response_format=self.schema)
            said, told = raw.parse().choices[0].message.parsed.intent, raw.headers
            own = told["x-shotpick-status"] == "answered"
            seen.append(
                (own, said == row["answer"], said == row["gold"], row["answer"] == row["gold"])
            )
            if number % 10 == 0:
                other = [
                    [{"role": "system", "content": "Summarise this ticket."}, asked["messages"][1]],
                    [
                        asked["messages"][0],
                        {"role": "user", "content": f"Translate: {row['input']}"},
                    ],
                    [{"role": "user", "content": row["input"]}],
                ][number // 10 % 3]
                chat.create(model="frontier", messages=other)
                changed += upstream.heard[-1].body["messages"] != other
            del upstream.heard[:-1]
        skipped = [agrees for own, agrees, *_ in seen if own]
        return {
            "skipped": len(skipped) / len(seen),
            "agree": fmean(skipped) if skipped else None,
            "right": fmean(one[2] for one in seen),
            "the LLM's right": fmean(one[3] for one in seen),
            "other calls changed": changed,
            "rows": [(own, agrees) for own, agrees, *_ in seen],
        }


@contextmanager
def gateway(work: Path, upstream: Upstream, *options: object):
    with Server(
        "--upstream", upstream.url, "--state-dir", work / "state", *options, env=WRITABLE
    ) as server:
        yield server
        server.process.terminate()
        server.process.wait()


def learn(source: object, out: Path) -> str:
    command = [*COMMAND, "learn", str(source), "--out", str(out)]
    return subprocess.check_output(
        command, env=os.environ | WRITABLE, text=True, stderr=subprocess.DEVNULL
    )


def skipping(data: Path, work: Path, task: str, sizes: tuple[int, ...]) -> dict:
    recorded, later = (
        rows_of(data / f"traffic/{task}-{part}.jsonl") for part in ("recorded", "later")
    )
    application, found, done = Application(recorded + later), {}, 0
    shutil.rmtree(work, ignore_errors=True)
    with Upstream() as upstream:
        upstream.answer = application.provide
        with gateway(work, upstream, "--record") as server:
            for size in sizes:
                application.replay(server.url, recorded[done:size], upstream)
                print(learn(server.url, work / str(done := size)), flush=True)
        for size in sizes:
            options = *(work / str(size)).glob("[!.]*"), "--skip-llm", "--check-share", 1e-9
            with gateway(work / f"later-{size}", upstream, *options) as server:
                found[size] = application.replay(server.url, later, upstream)
    rows = [one.pop("rows") for one in found.values()][-1]
    return {"after": found, "stops": stops(rows)}


def stops(rows: list[tuple[bool, bool]]) -> dict:
    """Simulate the checks on resampled later rows: as they are, and at two set agreements."""
    rng, share = np.random.default_rng(0), fmean(own for own, _ in rows)
    rates = {"as measured": fmean(a for own, a in rows if own), "95%": 0.95, "92%": 0.92}
    found = {}
    for name, rate in rates.items():
        ends = []
        for _ in range(1000):
            checks, checked = Checks(), np.flatnonzero(rng.random(100_000) < 0.02 * share)
            for call, agrees in zip(
                checked.tolist(), (rng.random(len(checked)) < rate).tolist(), strict=True
            ):
                if (checks := checks.after(agrees, 0.95)).stopped:
                    ends.append(call)
                    break
        found[name] = {
            "agreement": rate,
            "stopped": len(ends) / 1000,
            "calls": median(ends) if ends else None,
        }
    return found


def bound() -> dict:
    """Simulate certificates whose true agreement is known, also with confidences that flatter."""
    rng, found = np.random.default_rng(0), {}
    for name, (floor, factor) in {
        "calibrated": (0, 1),
        "overconfident": (0.01, 3),
        "just too low": (0.051, 0),
    }.items():
        sure = np.sort(1 - rng.beta(0.3, 3, 200_000))[::-1]
        right = 1 - np.minimum(1, floor + factor * (1 - sure))
        true, failed = right.cumsum() / np.arange(1, len(sure) + 1), 0
        for _ in range(2000):
            drawn = rng.integers(len(sure), size=750)
            least = certified_threshold(sure[drawn], rng.random(750) < right[drawn], 0.95)
            failed += least is not None and true[np.count_nonzero(sure >= least) - 1] < 0.95
        found[name] = failed / 2000
    return found


def latency(data: Path, work: Path) -> dict:
    """Time skipped calls beside `/select` for the same queries, in turns, with the cache off."""
    later = rows_of(data / "traffic/banking77-later.jsonl")
    application = Application(rows_of(data / "traffic/banking77-recorded.jsonl") + later)
    (bundle,), seconds = (work / "3000").glob("intent*"), {"select": [], "skipped": []}
    schema = openai.lib._parsing.type_to_response_format_param(application.schema)
    with (
        Upstream() as upstream,
        gateway(work / "timed", upstream, bundle, "--skip-llm", "--no-cache") as server,
    ):
        upstream.answer, http = (
            application.provide,
            httpx.Client(base_url=server.url, trust_env=False),
        )
        for row in later:
            call = {
                "model": "frontier",
                "messages": application.messages(row["input"]),
                "response_format": schema,
            }
            began = time.perf_counter()
            http.post("/select", json={"query": row["input"]})
            between = time.perf_counter()
            if (
                http.post("/v1/chat/completions", json=call).headers["x-shotpick-status"]
                == "answered"
            ):
                seconds["skipped"].append(time.perf_counter() - between)
                seconds["select"].append(between - began)
    return {name: round(1000 * median(own), 2) for name, own in seconds.items()}


def memory(data: Path, work: Path) -> dict:
    """Learn from 100,000 calls, each made of two of banking77's queries."""
    rows, masker = rows_of(data / "traffic/banking77-recorded.jsonl"), CallMasker()
    application = Application(rows)
    schema = openai.lib._parsing.type_to_response_format_param(application.schema)
    with (log := work / "many.jsonl").open("w") as file:
        for number in range(100_000):
            row, other = rows[number % len(rows)], rows[number // len(rows)]
            messages = application.messages(f"{row['input']} {other['input']}")
            question = Question.of(
                CHAT, {"model": "m", "messages": messages, "response_format": schema}
            )
            record = masker.record(
                question, {"intent": row["answer"]}, "key", id=str(number), time=number
            )
            file.write(record.model_dump_json() + "\n")
    began = time.monotonic()
    process = subprocess.Popen(
        [*COMMAND, "learn", log, "--out", work / "many"], stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    log.unlink()
    return {"MB": usage.ru_maxrss // 1024, "seconds": round(time.monotonic() - began)}


def cheaper(data: Path, work: Path, llm: str) -> dict:
    """Run `shotpick eval` on two learned kinds. geosql's own outputs stand in for answers."""
    system = {"role": "system", "content": "Write one SQL query about the geography of the US."}
    log = [
        {
            "messages": [
                system,
                {"role": "user", "content": f"Question: {row['input']}"},
                {"role": "assistant", "content": row["output"]},
            ]
        }
        for row in rows_of(data / "geosql/pool.jsonl")
    ]
    (path := work / "geosql.jsonl").write_text("\n".join(map(json.dumps, log)))
    if not (work / "geosql").exists():
        command = [*COMMAND, "learn", path, "--out", work / "geosql", "--keep-values"]
        subprocess.run(command, check=True)
    bundles = {
        "geosql": next((work / "geosql").glob("[!.]*")),
        "banking77": next((work / "3000").glob("intent*")),
    }
    found = {}
    for name, bundle in bundles.items():
        assert Selector.load(bundle).manifest.learned
        subprocess.run(
            [*COMMAND, "eval", bundle, "--llm", llm, "--limit", "100", "--out", work / "report"],
            check=True,
        )
        found[name] = json.loads((work / "report/cheaper.json").read_text())
    return found


def tables() -> str:
    found = results.load("traffic")

    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.1%}"

    tasks = [task for task in ("banking77", "clinc150") if task in found]
    skips = [
        [
            task,
            size,
            *(share(one[k]) for k in ("skipped", "agree", "right", "the LLM's right")),
            str(one["other calls changed"]),
        ]
        for task in tasks
        for size, one in found[task]["after"].items()
    ]
    checks = [
        [
            task,
            name,
            share(one["agreement"]),
            share(one["stopped"]),
            f"{one['calls']:,.0f}" if one["calls"] else "",
        ]
        for task in tasks
        for name, one in found[task]["stops"].items()
    ]
    ways = [
        [task, way["name"], share(way["agreement"]), f"{way['input_tokens'] or 0:,.0f}"]
        for task, report in found.get("cheaper", {}).items()
        for way in report["ways"][1:]
    ]
    bounds = [[name, share(failed)] for name, failed in found.get("bound", {}).items()]
    ms, memory = found.get("latency", {}), found.get("memory", {})
    costs = [
        ["`/select`, median", f"{ms.get('select')} ms"],
        ["a skipped call, median", f"{ms.get('skipped')} ms"],
        ["`learn` on 100,000 calls", f"{memory.get('MB')} MB, {memory.get('seconds')} s"],
    ]
    head = [
        "traffic",
        "recorded calls",
        "skipped",
        "agree",
        "right",
        "the LLM alone",
        "others changed",
    ]
    return "\n\n".join(
        [
            markdown("Skipping", [head, *skips]),
            markdown(
                "Checks", [["traffic", "case", "agreement", "stopped", "median calls"], *checks]
            ),
            markdown("A cheaper model", [["task", "model", "agrees", "input tokens"], *ways]),
            markdown("The bound", [["confidences", "the bound fails in"], *bounds]),
            markdown("Costs", [["what", "takes"], *costs]),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Without it, the saved tables are printed.")
    parser.add_argument("--work", type=Path, default=Path("bundles/benchmarks/traffic"))
    parser.add_argument("--llm", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    data, work = options.data, options.work.absolute()
    parts = {
        "banking77": lambda: skipping(data, work / "banking77", "banking77", (300, 1000, 3000)),
        "clinc150": lambda: skipping(data, work / "clinc150", "clinc150", (3000,)),
        "bound": bound,
        "latency": lambda: latency(data, work / "banking77"),
        "memory": lambda: memory(data, work / "banking77"),
        "cheaper": lambda: cheaper(data, work / "banking77", options.llm),
    }
    for name in (options.only or parts) if data else ():
        results.save("traffic", name, parts[name]())
    print(tables())


if __name__ == "__main__":
    main()
