"""Replays agents' test conversations step by step.

`--rows validation` prints the figures for those rows, and saves nothing. Only `--llm` calls one.
"""

import argparse
import json
import random
import re
from pathlib import Path
from statistics import fmean, median

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import results
from masking import PRIVATE_KEY, rows_of
from shotpick import Selector, Template, build_index
from shotpick.agents.toolbox import described
from shotpick.conversations.episode import tools_called
from shotpick.conversations.reading import BLOCK
from shotpick.conversations.turns import text_of
from shotpick.conversations.writing import spoken
from shotpick.values.tools import called_names, tool_names
from tables import markdown

LOGS = ("sgd_agent", "tau_airline", "state_support")
TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
CACHED, WRITTEN, LEAST_CACHED = 0.1, 1.25, 1024
"""What a token costs to read from the cache and to write to it; and the shortest cached prefix."""


def steps_of(row: dict) -> list[tuple[list[dict], tuple[str, ...]]]:
    """List the messages before each turn of the assistant, with the tools that it then called."""
    turns = row["messages"]
    return [
        (turns[:place], called_names(turn.get("tool_calls") or []))
        for place, turn in enumerate(turns)
        if turn["role"] == "assistant"
    ]


def bundle(folder: Path, work: Path) -> Selector:
    listed, out = folder / "tools.json", work / folder.name
    template = Template(tools=json.loads(listed.read_text()) if listed.exists() else ())
    if not out.exists() and folder.name == "metatool":
        build_index(folder / "pool.jsonl", out, template=template)
    elif not out.exists():
        from shotpick_training import train

        train(folder / "pool.jsonl", out, llm=None, template=template)
    return Selector.load(out)


def added_to(messages: list[dict]) -> str:
    return "\n".join(found[0] for turn in messages if (found := BLOCK.match(text_of(turn))))


def episodes(selector: Selector, rows: list[dict], count) -> dict[str, float]:
    """Measure what a whole conversation is shown, against the tools that it calls."""
    scores, sizes = [], []
    for row in rows:
        steps = steps_of(row)
        found, called = selector.select(steps[-1][0]), {name for _, own in steps for name in own}
        shown = {name for one in found.demonstrations for name in tools_called(one.output)}
        scores.append(
            2 * len(shown & called) / (len(shown) + len(called)) if shown or called else 1
        )
        sizes.append(count(added_to(found.messages)))
    return {
        "with an episode": fmean(map(bool, sizes)),
        "F1": fmean(scores),
        "tokens": median(sizes),
    }


def notes(selector: Selector, rows: list[dict]) -> dict[str, float]:
    """Measure how often a note shows the call that comes next, and how much it shows in vain."""
    steps = [step for row in rows for step in steps_of(row)]
    found = selector.select_many([messages for messages, _ in steps], placement="note")
    shown = [[called_names(one.output) for one in note.demonstrations] for note in found]
    pairs = [(taken, own) for (_, taken), own in zip(steps, shown, strict=True)]
    return {
        "call shown": fmean(taken in own for taken, own in pairs if taken),
        "in vain": fmean(sum(action != taken for action in own) for taken, own in pairs),
    }


def leaks(selector: Selector, pool: list[dict], rows: list[dict]) -> dict[str, int]:
    """Look in all that is added, in any placement, for the private values of the pool."""
    said = (text_of(turn) for row in pool for turn in row["messages"] if turn["role"] == "tool")
    known = re.compile("|".join(map(re.escape, {v for t in said for v in PRIVATE_KEY.findall(t)})))
    asked = [messages for row in rows for messages, _ in steps_of(row)]
    found = [s for way in ("inline", "note") for s in selector.select_many(asked, placement=way)]
    return {
        "steps": len(asked),
        "leaks": sum(bool(known.search(added_to(s.messages))) for s in found),
    }


def with_an_llm(selector: Selector, rows: list[dict], name: str, steps: int = 100) -> dict:
    """Ask a local LLM for the next step. Half of the steps are calls, and each offers 8 tools."""
    from shotpick_training import Call, open_llm
    from shotpick_training.llm.cache import ReplyCache
    from shotpick_training.llm.meter import Meter
    from shotpick_training.settings import default_cache_dir

    rng, every = random.Random(0), selector.manifest.template.tools
    early = [(row, *step) for row in rows for step in steps_of(row)[:6]]
    calls, replies = ([one for one in early if bool(one[2]) == wanted] for wanted in (True, False))
    chosen = rng.sample(calls, steps // 2) + rng.sample(replies, steps // 2)
    meter = Meter(open_llm(name, format="messages"), ReplyCache(default_cache_dir()), "tool_call")
    ways = {"nothing": {"max_shots": 0}, "episodes": {}, "a note": {"placement": "note"}}
    right = {way: [] for way in ways}
    for row, messages, taken in chosen:
        needed = [*dict.fromkeys([*taken, *(n for _, own in steps_of(row) for n in own)])]
        likely = tool_names(selector.select(messages, max_tools=8, max_shots=0).tools)
        names = [*dict.fromkeys([*needed, *likely])][:8]
        tools = [_brief(tool) for tool in every if tool["function"]["name"] in names]
        served = (selector.select(messages, tools=tools, **options) for options in ways.values())
        asked = [Call(one.messages, max_tokens=20, tools=(*tools,)) for one in served]
        for own, reply in zip(right.values(), meter.ask(asked), strict=True):
            own.append(
                tuple(n for n in sorted(names) if re.search(rf"{n}\b", reply.text or "")) == taken
            )
        print(len(own), {way: sum(own) for way, own in right.items()}, flush=True)
    half = steps // 2
    shares = {way: [fmean(own), fmean(own[:half]), fmean(own[half:])] for way, own in right.items()}
    return {"llm": name, "steps": steps, "right": shares}


def _brief(tool: dict) -> dict:
    """Keep a tool's name and those of its arguments, so that eight fit a small model's prompt."""
    fields = tool["function"]["parameters"].get("required", ())
    schema = {"properties": {name: {} for name in fields}}
    return {
        "type": "function",
        "function": {"name": tool["function"]["name"], "parameters": schema},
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
    def placed(row: dict, placement: str) -> list[list[dict]]:
        asked = [messages for messages, _ in steps_of(row)]
        return [found.messages for found in selector.select_many(asked, placement=placement)]

    ways = {
        "no examples": lambda row: [messages for messages, _ in steps_of(row)],
        "`inline`": lambda row: placed(row, "inline"),
        "`turns`": lambda row: placed(row, "turns"),
        "`note`": lambda row: placed(row, "note"),
    }
    return {name: fmean(price(way(row), count) for row in rows) for name, way in ways.items()}


def tools(selector: Selector, rows: list[dict]) -> dict[str, float]:
    """Measure how often the right tool is among 10."""
    queries, wanted = [row["input"] for row in rows], [row["output"]["name"] for row in rows]
    served = [tool_names(found.tools) for found in selector.select_many(queries, max_tools=10)]
    every, model = selector.manifest.template.tools, selector.model
    near = model.encoder.encode(queries) @ model.descriptions.vectors([*map(described, every)]).T
    nearest = np.array(tool_names(every))[np.argsort(-near)[:, :10]]
    ways = {"`max_tools`": served, "search by description": nearest}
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
        rows, selector = rows_of(data / name / f"{split}.jsonl"), bundle(data / name, work)
        if name == "metatool":
            found[name] = tools(selector, rows)
            continue
        found[name] = {
            "the policy": episodes(selector, rows, count),
            "the two nearest": episodes(selector.as_knn, rows, count),
            "note": notes(selector, [row for row in rows if row.get("reward", 1)]),
        }
        if name == "tau_airline":
            found[name]["privacy"] = leaks(selector, rows_of(data / name / "pool.jsonl"), rows)
            found[name]["price"] = prices(selector, rows, count)
    return found


def tables() -> str:
    found = results.load("episodes")
    shown = [
        [name, way, f"{own['with an episode']:.0%}", f"{own['F1']:.2f}", f"{own['tokens']:.0f}"]
        for name in LOGS
        for way in ("the policy", "the two nearest")
        for own in [found[name][way]]
    ]
    noted = [[name, *(f"{n:.2f}" for n in found[name]["note"].values())] for name in LOGS]
    cost = found["tau_airline"]["price"]
    priced = [[way, f"{n:,.0f}", f"{n / cost['no examples']:.2f}"] for way, n in cost.items()]
    ranked = [[way, f"{share:.1%}"] for way, share in found["metatool"].items()]
    right = found.get("llm", {}).get("right", {})
    answered = [[way, *(f"{share:.2f}" for share in own)] for way, own in right.items()]
    return "\n\n".join(
        [
            markdown("Episodes", [["log", "picks", "get one", "F1", "median tokens"], *shown]),
            markdown("Notes", [["log", "the next call is shown", "examples in vain"], *noted]),
            markdown("Price", [["placement", "a conversation", "against none"], *priced]),
            markdown("Tools", [["metatool", "the right tool is among 10"], *ranked]),
            markdown("An LLM", [["it is shown", "all steps", "calls", "replies"], *answered]),
            f"Privacy: {found['tau_airline']['privacy']}",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Without it, the saved tables are printed.")
    parser.add_argument("--work", type=Path, default=Path("bundles/benchmarks/agents"))
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    parser.add_argument("--only", nargs="*", default=[*LOGS, "metatool"])
    parser.add_argument("--llm", help="Also ask this local model, as hf:NAME.")
    options = parser.parse_args()
    found = measure(options.data, options.work, options.rows, options.only) if options.data else {}
    if options.llm:
        folder = options.data / "sgd_agent"
        rows = rows_of(folder / f"{options.rows}.jsonl")
        found["llm"] = with_an_llm(bundle(folder, options.work), rows, options.llm)
    if options.rows == "validation":
        print(json.dumps(found))
        return
    for name, figures in found.items():
        results.save("episodes", name, figures)
    print(tables())


if __name__ == "__main__":
    main()
