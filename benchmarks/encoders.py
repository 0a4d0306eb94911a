"""How often the prediction is right with each form of the encoder, and how long each trains.

No LLM is called. Without --data, it prints the table from the saved results.
"""

import argparse
from pathlib import Path

import results
from prediction import predicted
from shotpick import Selector
from tables import markdown
from tokens import in_scope, warm_start

TASKS = ("trec", "banking77")
FORMS = {"default": {}, "all layers": {"encoder_layers": 6}, "fast": {"encoder": "fast"}}


def trained(data: Path, out: Path, task: str, form: str) -> Path:
    """Train one form with no LLM, once."""
    name = task if form == "default" else f"{task}-{form.replace(' ', '-')}"
    warm_start(data, out, task, name, **FORMS[form])
    return out / name


def tables() -> str:
    saved = results.load("encoders")
    rows = [["encoder", *TASKS, *(f"CPU seconds, {task}" for task in TASKS)]]
    for form in FORMS:
        own = [saved[f"{task}, {form}"] for task in TASKS]
        rows.append(
            [form, *(f"{one['right']:.1%}" for one in own), *(one["seconds"] for one in own)]
        )
    return markdown("Encoders", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks/tokens"))
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out
    for task in TASKS if data else ():
        for form in FORMS:
            selector = Selector.load(bundle := trained(data, out, task, form))
            found = {"right": predicted(selector, in_scope(data, task, "test"))[1].mean().round(3)}
            found["seconds"] = int(Path(f"{bundle}.seconds").read_text())
            results.save("encoders", f"{task}, {form}", found)
    print(tables())


if __name__ == "__main__":
    main()
