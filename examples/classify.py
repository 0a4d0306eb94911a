"""Builds a selector from a few labelled tickets, and prints a prompt."""

from shotpick import Selector

selector = Selector.from_examples(
    [
        {"input": "I was charged twice", "output": "billing"},
        {"input": "My parcel has not come", "output": "delivery"},
        {"input": "I forgot my password", "output": "account"},
    ],
    instruction="Name the team that should answer.",
)
print(selector.select("There is an extra charge on my card", max_shots=2).prompt)
