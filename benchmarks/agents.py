"""Replays agents' test conversations step by step: the tables of docs/agents.md.

No LLM is called. `--rows validation` prints the figures for those rows, and saves nothing.
"""

import argparse
import json
import re
from pathlib import Path
from statistics import fmean, median

import numpy as np
from huggingface_hub import hf_hub_download
from shotpick.privacy.values import values_in
from tokenizers import Tokenizer

import results
from quality_tables import markdown
from shotpick import Selector, Template, build_index
from shotpick.prompts.messages import spoken
from shotpick.schema.tools import called_names, tool_names

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
PRIVATE_KEYS = {"user_id", "email", "address1", "dob", "payment_id", "id", "reservation_id"}
PRIVATE_KEYS |= {"reservations"}
CACHED, WRITTEN, LEAST_CACHED = 0.1, 1.25, 1024
"""What a token costs to read from the cache and to write to it; and the shortest cached prefix."""


def rows_of(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def steps_of(row: dict) -> list[tuple[list[dict], tuple[str, ...]]]:
    """List the messages before each turn of the assistant, with the tools that it then called."""
    turns = row["messages"]
    return [
        (turns[:place], called_names(turn.get("tool_calls") or []))
        for place, turn in enumerate(turns)
        if turn["role"] == "assistant"
    ]


def bundles(folder: Path, work: Path) -> dict[str, Selector]:
    from shotpick_training import train

    listed = folder / "tools.json"
    template = Template(tools=json.loads(listed.read_text()) if listed.exists() else ())
    policy, knn = (work / f"{folder.name}-{kind}" for kind in ("policy", "knn"))
    if not knn.exists():
        build_index(folder / "pool.jsonl", knn, template=template)
    if not policy.exists() and folder.name != "metatool":
        train(folder / "pool.jsonl", policy, llm=None, template=template)
    found = {"`train --llm none`": policy, "`index` (kNN)": knn}
    return {name: Selector.load(path) for name, path in found.items() if path.exists()}


def actions(selector: Selector, rows: list[dict]) -> dict[str, float]:
    """Measure how often the action that the agent took is among the picks."""
    hits, shots = {"calls": [], "replies": []}, []
    for row in rows:
        steps = steps_of(row)
        selections = selector.select_many([messages for messages, _ in steps], max_shots=4)
        for (_, taken), found in zip(steps, selections, strict=True):
            shown = [called_names(example.output) for example in found.demonstrations]
            hits["calls" if taken else "replies"].append(taken in shown)
            shots.append(len(shown))
    return {kind: fmean(own) for kind, own in hits.items()} | {"shots": fmean(shots)}


def privacy(selector: Selector, pool: list[dict], rows: list[dict], count) -> dict[str, float]:
    """Look in every prompt for the pool's private values that the conversation itself lacks."""
    private = {v for row in pool for k, v in values_in(row["messages"]) if k in PRIVATE_KEYS}
    known = re.compile("|".join(map(re.escape, sorted(private))))
    leaks, sizes, untouched = [], [], []
    for messages, _ in (step for row in rows for step in steps_of(row)):
        served = selector.select(messages=messages).messages
        added = "\n".join(map(spoken, served[len(messages) :]))
        leaks.append(bool({*known.findall(added)} - {*known.findall(json.dumps(messages))}))
        sizes.append(count(added))
        untouched.append(served[: len(messages)] == messages)
    return {
        "steps": len(leaks),
        "leaks": sum(leaks),
        "median tokens": median(sizes),
        "untouched": fmean(untouched),
    }


def price(prompts: list[list[dict]], count) -> float:
    """Price one conversation's prompts in plain input tokens, under a model of prefix caches.

    The messages that open an earlier prompt too are read from the cache, and the rest written.
    """
    total, before = 0.0, []
    for prompt in prompts:
        sizes = [4 + count(spoken(turn)) for turn in prompt]
        same = [a == b for a, b in zip(before, prompt, strict=False)]
        cached = sum(sizes[: [*same, False].index(False)])
        cached *= cached >= LEAST_CACHED
        total, before = total + CACHED * cached + WRITTEN * (sum(sizes) - cached), prompt
    return total


def prices(selector: Selector, rows: list[dict], count) -> dict[str, float]:
    def kept(row: dict) -> list[list[dict]]:
        prompts, done = [[]], 0
        for messages, _ in steps_of(row):
            prompts.append(selector.select(messages=prompts[-1] + messages[done:]).messages)
            done = len(messages)
        return prompts[1:]

    def placed(row: dict, placement: str) -> list[list[dict]]:
        asked = [messages for messages, _ in steps_of(row)]
        return [found.messages for found in selector.select_many(asked, placement=placement)]

    ways = {
        "no examples": lambda row: [messages for messages, _ in steps_of(row)],
        "`turns`": lambda row: placed(row, "turns"),
        "`note`": lambda row: placed(row, "note"),
        "`note`, each one kept": kept,
    }
    return {name: fmean(price(way(row), count) for row in rows) for name, way in ways.items()}


def tools(selector: Selector, rows: list[dict]) -> dict[str, float]:
    """Measure how often the right tool is among 10."""
    queries, wanted = [row["input"] for row in rows], [row["output"]["name"] for row in rows]
    served = [tool_names(found.tools) for found in selector.select_many(queries, max_tools=10)]
    every, model = selector.manifest.template.tools, selector.model
    near = model.encoder.encode(queries) @ model.descriptions.vectors(every).T
    described = np.array(tool_names(every))[np.argsort(-near)[:, :10]]
    ways = {"`max_tools`": served, "search by description": described}
    return {
        name: fmean(right in listed for right, listed in zip(wanted, way, strict=True))
        for name, way in ways.items()
    }


def measure(data: Path, work: Path, split: str, only: list[str]) -> dict:
    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))
    sizes, found = {}, {}

    def count(text: str) -> int:
        if text not in sizes:
            sizes[text] = len(tokenizer.encode(text))
        return sizes[text]

    for name in only:
        rows, selectors = rows_of(data / name / f"{split}.jsonl"), bundles(data / name, work)
        first = next(iter(selectors.values()))
        if name == "metatool":
            found[name] = tools(first, rows)
            continue
        good = [row for row in rows if row.get("reward", 1)]
        found[name] = {"actions": {kind: actions(one, good) for kind, one in selectors.items()}}
        if name == "tau_airline":
            found[name]["privacy"] = privacy(
                first, rows_of(data / name / "pool.jsonl"), rows, count
            )
            found[name]["price"] = prices(first, rows, count)
    return found


def tables(found: dict) -> str:
    picks = [
        [name, kind, f"{own['calls']:.1%}", f"{own['replies']:.1%}", f"{own['shots']:.1f}"]
        for name in ("sgd_agent", "tau_airline")
        for kind, own in found[name]["actions"].items()
    ]
    cost = found["tau_airline"]["price"]
    priced = [[way, f"{n:,.0f}", f"{n / cost['`turns`']:.2f}"] for way, n in cost.items()]
    ranked = [[way, f"{share:.1%}"] for way, share in found["metatool"].items()]
    return "\n\n".join(
        [
            markdown("Actions", [["log", "bundle", "calls", "replies", "examples"], *picks]),
            markdown("Price", [["placement", "a conversation", "against `turns`"], *priced]),
            markdown("Tools", [["metatool", "the right tool is among 10"], *ranked]),
            f"Privacy: {found['tau_airline']['privacy']}",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Without it, the saved tables are printed.")
    parser.add_argument("--work", type=Path, default=Path("bundles/benchmarks"))
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    parser.add_argument("--only", nargs="+", default=["tau_airline", "sgd_agent", "metatool"])
    options = parser.parse_args()
    found = measure(options.data, options.work, options.rows, options.only) if options.data else {}
    if options.rows == "validation":
        print(json.dumps(found, indent=1))
        return
    for name, figures in found.items():
        results.save("agents", name, figures)
    print(tables(results.load("agents")))


if __name__ == "__main__":
    main()
