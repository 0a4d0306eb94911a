"""Do the papers' models learn? A simulation, on a planted reward whose best policy is known.

An example helps if its topic is the one after the query's, and a prompt's reward is the share of
its four places that help. So the best picks depend on the query, and are not its neighbours.
"""

import argparse
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from matplotlib.figure import Figure

import results
from shotpick import Example, Template
from shotpick.encoders import fetch_encoder, open_encoder
from shotpick.progress import SILENT
from shotpick.prompts.tokens import TokenCounter
from shotpick_training import TrainSettings
from shotpick_training.data.rows import Embedded, TrainingRows, embed
from shotpick_training.data.split import Split
from shotpick_training.encoders.in_torch import token_embeddings
from shotpick_training.methods.lsd import learning as lsd
from shotpick_training.methods.lsd.train import untrained as untrained_lsd
from shotpick_training.methods.network import EPISODES, EPISODES_AT_ONCE
from shotpick_training.methods.vit import learning as vit
from shotpick_training.methods.vit.train import EMBEDDINGS
from shotpick_training.methods.vit.train import untrained as untrained_vit
from shotpick_training.policies.base import TorchPolicy
from tables import markdown

TOPICS = {
    "fruit": "apple pear plum grape lemon cherry peach melon",
    "animal": "dog cat horse sheep goat tiger mouse rabbit",
    "tool": "hammer saw drill knife ladder brush wrench shovel",
    "city": "Paris Rome Berlin Madrid Oslo Vienna Dublin Lima",
    "metal": "iron copper gold silver zinc tin nickel steel",
}
SHOTS, POINTS, LSD_DIMENSION = 4, 10, 64
SETTINGS = TrainSettings(max_shots=SHOTS)


def planted_rows() -> TrainingRows:
    """Make 100 examples, 100 queries to learn from, and 100 that are only scored."""
    rng, examples = random.Random(0), {}
    while len(examples) < 300:
        topic = rng.choice([*TOPICS])
        text = " ".join(rng.sample(TOPICS[topic].split(), 3))
        examples[text] = Example(input=text, output=topic)
    every = [*examples.values()]
    split = Split(every[:100], every[100:200], every[200:])
    return TrainingRows(split, "label", Template(), TokenCounter(None), torch.device("cpu"))


class Planted:
    """One model at its start, and the reward."""

    def __init__(self, model: str, recipe: str) -> None:
        torch.manual_seed(0)
        settings = replace(SETTINGS, recipe=recipe)
        self.rows = rows = planted_rows()
        self._topics = torch.tensor([[*TOPICS].index(e.output) for e in rows.examples])
        if model == "ViT":
            files = token_embeddings(EMBEDDINGS, 32)
            self.policy, self.pool = untrained_vit(rows, files, settings, SILENT)
        else:  # MiniLM's vectors are cut short, so that 100,000 steps take minutes and not hours.
            whole = vars(embed(rows, open_encoder(fetch_encoder()), SILENT)).values()
            cut = (torch.nn.functional.normalize(part[:, :LSD_DIMENSION]) for part in whole)
            self.policy, self.pool = untrained_lsd(rows, Embedded(*cut), settings)
        self._anchored = self.policy.spec.anchor

    def reward(self, queries: torch.Tensor, sequences: torch.Tensor) -> torch.Tensor:
        wanted = (self._topics[queries, None] + 1) % len(TOPICS)
        return ((self._topics[sequences] == wanted) & (sequences >= 0)).sum(1) / SHOTS

    def queries(self, count: int) -> torch.Tensor:
        return self.rows.practice[torch.randperm(len(self.rows.practice))[:count]]

    def served(self) -> tuple[float, float]:
        """Return the reward of what is served for unseen queries, and the best policy's."""
        unseen = self.rows.validation
        picks = self.pool.select(TorchPolicy(self.policy.eval()), unseen)
        # LSD's first pick is the nearest neighbour, whatever it learns.
        first = self.reward(unseen, picks[:, :1]).mean() if self._anchored else 1 / SHOTS
        return float(self.reward(unseen, picks).mean()), float(first + 1 - 1 / SHOTS)


def vit_paper(task: Planted, together: int = 5, rate: float = vit.PAPER_RATE) -> Iterator[float]:
    learner = vit.VitLearner(task.policy, task.pool, SETTINGS, rate)
    for done in range(400):
        learner.anneal(done / 400)
        learner.episode(task.queries(together)[None], task.reward)
        yield (done + 1) / 400


def lsd_paper(task: Planted) -> Iterator[float]:
    agent = lsd.Agent(lsd.QValues(task.policy, task.pool, 1.0), lsd.PAPER_STEPS, seed=0)
    rounds = lsd.PAPER_STEPS // (EPISODES_AT_ONCE * (SHOTS - 1))
    for done in range(rounds):
        agent.episode(task.queries(EPISODES_AT_ONCE), task.reward)
        yield (done + 1) / rounds


def by_rivals(task: Planted) -> Iterator[float]:
    updates = EPISODES // EPISODES_AT_ONCE
    if task.policy.spec.anchor:
        learner = lsd.LsdRivals(lsd.scaled(task.policy, task.pool), task.pool, updates)
    else:
        learner = vit.VitRivals(task.policy, task.pool, updates)
    for done in range(updates):
        learner.episode(task.queries(EPISODES_AT_ONCE), task.reward)
        yield (done + 1) / updates


RUNS = {
    "ViT: the paper's settings, 400 episodes": vit_paper,
    "ViT: the same, with each query's own reward": partial(vit_paper, together=1),
    "ViT: its own reward, and a rate of 5e-4": partial(vit_paper, together=1, rate=5e-4),
    f"ViT: the shared recipe's learner, {EPISODES:,} episodes": by_rivals,
    "LSD: the paper's settings, 100,000 steps": lsd_paper,
    f"LSD: the shared recipe's learner, {EPISODES:,} episodes": by_rivals,
}


def measure(name: str) -> None:
    task = Planted(name.partition(":")[0], "shared" if RUNS[name] is by_rivals else "paper")
    start, best = task.served()
    curve = [start]
    for share in RUNS[name](task):
        if share * POINTS >= len(curve):
            curve.append(task.served()[0])
            print(f"{name}: {share:.0%} done, reward {curve[-1]:.3f}", flush=True)
    results.save("planted", name, {"curve": [round(x, 3) for x in curve], "best": round(best, 3)})


def closed(run: dict) -> list[float]:
    return [(x - run["curve"][0]) / (run["best"] - run["curve"][0]) for x in run["curve"]]


def plot(picture: Path) -> None:
    saved = results.load("planted")
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    panels = dict(zip(("ViT", "LSD"), figure.subplots(1, 2, sharey=True), strict=True))
    for name in filter(saved.__contains__, RUNS):
        run, (model, _, label) = saved[name], name.partition(": ")
        panels[model].plot([i / POINTS for i in range(POINTS + 1)], closed(run), label=label)
    for model, axes in panels.items():
        axes.set(title=model, xlabel="share of the training")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(0, -0.2))
    panels["ViT"].set_ylabel("gap closed, on unseen queries")
    figure.savefig(picture, dpi=110)


def tables() -> str:
    saved, rows = results.load("planted"), [["learner", "start", "end", "best", "gap closed"]]
    for name in filter(saved.__contains__, RUNS):
        rewards = ((run := saved[name])["curve"][0], run["curve"][-1], run["best"])
        rows.append([name, *(f"{x:.2f}" for x in rewards), f"{closed(run)[-1]:.0%}"])
    return markdown("planted", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=[""], help="runs with this in their name")
    parser.add_argument("--plot", type=Path, default=Path("docs/results/planted.png"))
    arguments = parser.parse_args()
    for name in RUNS:
        if any(part in name for part in arguments.only):
            measure(name)
    plot(arguments.plot)
    print(tables())


if __name__ == "__main__":
    main()
