"""What the benchmarks that ask an LLM share: the models, the budget, and the `shotpick` command."""

import subprocess
import sys

SMALL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
CALLS = 300
SEEN = {"trec": 200, "banking77": 200}
"""So many of the first test rows shaped the design, so figures come from the rows after them."""


def shotpick(*arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    print("shotpick", *words, flush=True)
    subprocess.run([sys.executable, "-m", "shotpick_cli", *words], check=True)
