"""Measures what masking lets through and what it keeps."""

import argparse
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

import results
from secrets_corpus import cases
from shotpick import read_examples
from shotpick.conversations.turns import calling
from shotpick.privacy.masking import Mask
from shotpick.privacy.tokens import texts_in
from shotpick.values import PLACEHOLDER
from tables import markdown

PRIVATE_KEY = re.compile(
    r'"(?:user_id|email|address1|dob|payment_id|id|reservation_id)": "([^"]{5,})"'
)


def rows_of(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def stored(log: list[dict]) -> list:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "log.jsonl")).write_text("\n".join(map(json.dumps, log)))
        return read_examples(path)


def corpus() -> dict:
    """Count the values of each kind, and list those of which any part that tells is left."""
    found, planted = {}, [*cases()]
    examples = stored([{"id": str(n), "messages": turns} for n, (*_, turns) in enumerate(planted)])
    for number, (kind, value, _) in enumerate(planted):
        own = [e.model_dump() for e in examples if e.id.partition("#")[0] == str(number)]
        said = [[e[k] for k in ("input", "output", "history", "steps") if k in e] for e in own]
        text = PLACEHOLDER.sub(" ", "\n".join(texts_in(said)))
        parts = [value] if kind in ("password", "address") else re.findall(r"\w{3,}", value)
        left = [
            p
            for p in [value, *parts]
            if re.search(rf"(?<![A-Za-z0-9]){re.escape(p)}(?![A-Za-z0-9])", text)
        ]
        entry = found.setdefault(kind, {"values": 0, "left": []})
        entry["values"] += 1
        entry["left"] += [value] * bool(left or not own)
    return found


def kept_share(pairs: list[tuple[str, str]]) -> dict:
    words = [[Counter(re.findall(r"\w+", PLACEHOLDER.sub(" ", t))) for t in pair] for pair in pairs]
    return {
        "kept": sum((a & b).total() for a, b in words) / sum(a.total() for a, _ in words),
        "whole": sum(bool(PLACEHOLDER.fullmatch(after)) for _, after in pairs),
    }


def as_log(rows: list[dict], key: str) -> dict:
    """Mask commands as the log of an agent that runs them."""

    def talk(row: dict) -> list[dict]:
        call = calling([{"name": "run", "arguments": {key: row["output"]}}], ["c"])
        return [{"role": "user", "content": row["input"]}, call]

    examples = stored([{"id": row["id"], "messages": talk(row)} for row in rows])
    after = {example.id: example.output["arguments"][key] for example in examples}
    return kept_share([(row["output"], after[row["id"]]) for row in rows])


def as_traffic(rows: list[dict]) -> dict:
    return kept_share([(row["input"], Mask([row["input"]]).text(row["input"])) for row in rows])


def airline(path: Path) -> dict:
    """Look for the customers' records in all that is stored."""
    results = (
        t["content"] for row in rows_of(path) for t in row["messages"] if t["role"] == "tool"
    )
    private = {value for text in results for value in PRIVATE_KEY.findall(text)}
    text = "\n".join(example.model_dump_json() for example in read_examples(path))
    return {"values": len(private), "left": sum(value in text for value in private)}


def tables() -> str:
    found = results.load("masking")
    left = [[kind, one["values"], len(one["left"])] for kind, one in found["corpus"].items()]
    left.append(["all", *(sum(row[column] for row in left) for column in (1, 2))])
    kept = [[name, f"{one['kept']:.1%}", one["whole"]] for name, one in found["kept"].items()]
    return "\n\n".join(
        [
            markdown("Left", [["kind", "values", "left"], *([*map(str, row)] for row in left)]),
            f"Missed: {[value for one in found['corpus'].values() for value in one['left']]}",
            markdown(
                "Kept",
                [["text", "words kept", "replaced whole"], *([*map(str, row)] for row in kept)],
            ),
            f"tau_airline: {found['tau_airline']}",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Without it, the saved tables are printed.")
    if data := parser.parse_args().data:
        kept = {
            "nl2bash's commands, as an agent's log": as_log(
                rows_of(data / "nl2bash/pool.jsonl"), "command"
            ),
            "spider's SQL, as an agent's log": as_log(rows_of(data / "spider/pool.jsonl"), "sql"),
            "banking77's queries, as traffic": as_traffic(
                rows_of(data / "traffic/banking77-recorded.jsonl")
            ),
        }
        results.save("masking", "kept", kept)
        results.save("masking", "tau_airline", airline(data / "tau_airline/pool.jsonl"))
        results.save("masking", "corpus", corpus())
    print(tables())


if __name__ == "__main__":
    main()
