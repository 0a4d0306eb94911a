"""Whether a conversation's first pick has the right tool: the table of docs/agents.md.

Half of the conversations end in a follow-up that names no topic, and half change the topic. The
follow-ups are model-written. `--rows validation` uses other rows and other follow-ups, to tune on.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean

import results
from quality_tables import markdown
from shotpick import Example, Selector, Template, build_index, read_examples
from shotpick.values.tools import infer_tools
from shotpick_training import train

FOLLOW_UPS = {
    "validation": (
        "And tomorrow?|Do that again|No, the other one|Make it five instead|What about "
        "Lisbon?|Same again please|Try a different one|Actually, change that to Monday|Can you "
        "redo it for my sister?|One more like that|Sorry, I meant the second one|How about next "
        "week|Okay, go ahead|That's not it, try again|Now the newer one|And for two?|Is there "
        "anything better?|Use the same details as before|yes please|Could you do it a bit later?"
    ),
    "test": (
        "What about on Friday?|Once more, please|Not that one, the first|Change it to three|And "
        "in Oslo?|The same, but earlier|Any others?|Wait, I got that wrong, it should be "
        "Sunday|Do it for my brother too|Another one like it|Oops, I meant the last one|And the "
        "day after?|Fine, do it|That didn't work, can you retry?|Now the older one|Make that "
        "six|Something else instead|Keep everything else the same|sure, thanks|Can we do that "
        "sooner?"
    ),
}
EACH_HALF = 100


def conversation(first: Example, then: str) -> list[dict]:
    call = {"id": "c1", "type": "function", "function": first.output}
    return [
        {"role": "user", "content": first.input},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "OK"},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": then},
    ]


def halves(rows: list[Example], follow_ups: list[str]) -> dict[str, list[tuple[list[dict], str]]]:
    """Conversations, each with the tool that its last turn needs."""
    rng, found = random.Random(0), {"follow-ups": [], "changes of topic": []}
    for i, first in enumerate(rng.sample(rows, EACH_HALF)):
        then = follow_ups[i % len(follow_ups)]
        found["follow-ups"].append((conversation(first, then), first.output["name"]))
    for first in rng.sample(rows, EACH_HALF):
        then = rng.choice([row for row in rows if row.output["name"] != first.output["name"]])
        found["changes of topic"].append((conversation(first, then.input), then.output["name"]))
    return found


def measure(selector: Selector, cases: dict) -> dict[str, float]:
    return {
        half: fmean(
            selector.select(turns, max_shots=1).demonstrations[0].output["name"] == tool
            for turns, tool in pairs
        )
        for half, pairs in cases.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds snips/")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/conversations"))
    parser.add_argument("--rows", choices=FOLLOW_UPS, default="test")
    arguments = parser.parse_args()
    pool, rows = (
        read_examples(arguments.data / f"snips/{n}.jsonl") for n in ("pool", arguments.rows)
    )
    template = Template(tools=infer_tools(example.output for example in pool))
    builders = {
        "index": lambda out: build_index(pool, out, template=template),
        "train --llm none": lambda out: train(pool, out, llm=None, template=template),
    }
    cases, table = halves(rows, FOLLOW_UPS[arguments.rows].split("|")), []
    for name, build in builders.items():
        if not (out := arguments.out / name.split()[0]).exists():
            build(out)
        found = measure(Selector.load(out), cases)
        table.append([name, *(f"{share:.0%}" for share in found.values())])
        if arguments.rows == "test":
            results.save("conversations", name, found)
    print(markdown("First picks with the right tool", [["bundle", *cases], *table]))


if __name__ == "__main__":
    main()
