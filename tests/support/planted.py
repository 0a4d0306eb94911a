"""An LLM whose habits are planted, so that tests know what there is to learn."""

import math
import re

from shotpick_training import LLM, Reply, TrainSettings
from support.quick_cli import FEW_STEPS
from support.rows import TOPICS

QUICK = {**FEW_STEPS, "device": "cpu"}


def quick_settings(encoder, cache, **changes):
    return TrainSettings(**{**QUICK, "encoder": str(encoder), "cache_dir": cache, **changes})


def topic(text):
    return next(label for label, words in TOPICS.items() if text.split()[0] in words.split())


def parse(prompt):
    """A default-template prompt's demonstrations, as (input, output) pairs, and its query."""
    *shown, (query, _) = re.findall(r"Input: (.*)\nOutput: ?(.*)", prompt)
    return shown, query


def copies_last(shown, query):
    return bool(shown) and shown[-1][1] == topic(query)


class PlantedLLM(LLM):
    """Gives the right topic if, and only if, `rule(demonstrations, query)` holds."""

    def __init__(self, rule=copies_last, fail_after=math.inf):
        self.name = f"planted:{rule.__name__}"
        self.rule, self.fail_after = rule, fail_after
        self.prompts = []

    def run(self, calls):
        for position, call in enumerate(calls):
            if len(self.prompts) >= self.fail_after:
                raise KeyboardInterrupt
            self.prompts.append(call.prompt)
            shown, query = parse(call.prompt)
            right = [answer.strip() == topic(query) for answer in call.answers]
            winner = (right.index(True) + (not self.rule(shown, query))) % len(right)
            logprobs = [math.log(0.9 if i == winner else 0.02) for i in range(len(right))]
            tokens = len(call.prompt.split())
            yield position, Reply(tokens, tokens + 1, logprobs=logprobs)

    def accuracy(self, selector, rows):
        prompts = [s.prompt for s in selector.select_many([row.input for row in rows])]
        return sum(self.rule(*parse(prompt)) for prompt in prompts) / len(rows)
