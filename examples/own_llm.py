"""Trains on the feedback of an LLM that Shotpick has no back end for.

The stand-in here copies its last example's label. Put a call to your own model in its place.
"""

import tempfile
from collections.abc import Iterator, Sequence

from shotpick_cli.commands.demo import TICKETS
from shotpick_training import LLM, Call, Reply, TrainSettings, train


class OwnLLM(LLM):
    name, scoring = "my-model", "text"

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        for position, call in enumerate(calls):
            answer = call.text.split("Output: ")[-1].split("\n")[0]
            words = len(call.text.split())
            yield position, Reply(prompt_tokens=words, tokens=words + 1, text=answer)


with tempfile.TemporaryDirectory() as folder:
    settings = TrainSettings(budget=20, precision="float32")
    trained = train(TICKETS, f"{folder}/bundle", llm=OwnLLM(), settings=settings)
    print(f"Winner: {trained.summary.winner}")
    print(trained.selector.select("I was charged twice").prompt)
