"""Every knob of training, in one place."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Literal, get_args

from shotpick import Example
from shotpick.encoders import DEFAULT_ENCODER
from shotpick.encoders.distil import fast_source
from shotpick.errors import expect
from shotpick.limits import MAX_SHOTS
from shotpick.pool.approximate import IndexChoice
from shotpick.runtime.aliases import renamed
from shotpick.runtime.device import DeviceChoice
from shotpick_training.errors import TrainingError

MIN_BUDGET = 20

Method = str
"""A name in `methods.registry`."""


def default_cache_dir() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("SHOTPICK_CACHE_DIR") or Path(home, "shotpick"))


@renamed(gate_share="validation_share")
@dataclass(frozen=True)
class TrainSettings:
    """The first group are options of `shotpick train`; the rest is the recipe."""

    budget: int = 1000
    budget_tokens: int | None = None
    max_shots: int = 4
    token_cost: float = 0.01
    """The reward that one example of average length must earn to be worth showing."""
    method: Method = "autoselect"
    pad_length: int = 320
    episodes: int | None = None
    """For the papers' methods. Default: what the budget allows; for the ViT, at most 400."""
    task: str | None = None
    metric: str | Callable[[str, Example], float] | None = None
    """A name, or a function from an answer and its example to a score from 0 to 1."""
    encoder: str = DEFAULT_ENCODER
    tune_encoder: bool = False
    index: IndexChoice = "auto"
    init_from: Path | None = None
    resume: bool = False
    seed: int = 0
    device: DeviceChoice = "auto"
    cache_dir: Path = field(default_factory=default_cache_dir)

    training_rows: int = 20_000
    """A larger pool is sampled for training. All of it goes into the bundle."""
    warm_steps: int = 600
    tune_epochs: int = 4
    tune_steps: tuple[int, int] = (300, 1500)
    """The fewest and the most steps of encoder tuning, whatever the pool's size."""

    validation_share: float = 0.4
    """Of the budget, for comparing the finished candidates."""
    explore_share: float = 0.35
    """Of the budget, for the calls that the reward model is first fitted to."""
    trust: float = 0.3
    """The correlation on held-back calls below which the reward model is not used."""
    simulated_episodes: int = 120
    queries_per_episode: int = 32
    rollouts: int = 3
    """K in Algorithm 1."""
    beta: float = 0.5
    """Eq. 11's temperature: a lower one follows the rewards more closely."""
    replay_capacity: int = 200
    replay_batch: int = 10

    picks: Literal["auto", "compose", "aim"] = "auto"
    """`--picks`. `aim` bets every shot on one guess; `auto` composes where outputs are text."""
    prefer_short: bool = False
    """`--prefer-short`: let a shorter prompt win although it scores a little less."""
    budget_usd: float | None = None
    pinned: int = 0
    database: Path | None = None
    encoder_prompt: str | None = None
    precision: Literal["auto", "int8", "float32"] = "auto"
    """`--precision`. `auto` is int8 when training on a CPU, if the picks hold."""
    encoder_layers: int | None = None
    """`--encoder-layers`: distil the tuned encoder into this many."""
    start: Literal["paper", "nearest"] = "paper"
    """`--start`. With `nearest`, an untrained ViT or LSD picks nearest neighbours."""
    reward: Literal["aggregate", "query"] = "aggregate"
    """`--reward`, for the ViT: the mean over five queries (Appendix B), or one query's (Eq. 5)."""

    def __post_init__(self) -> None:
        expect(
            "budget, max_shots, seed and pinned",
            self.budget,
            Real,
            self.max_shots,
            self.seed,
            self.pinned,
        )
        if self.budget_usd is not None and not self.budget_usd > 0:
            raise TrainingError(f"--budget-usd is {self.budget_usd}; give more than 0")
        if not 1 <= self.max_shots <= MAX_SHOTS:
            raise TrainingError(f"--max-shots is {self.max_shots}; use 1 to {MAX_SHOTS}")
        if not 0 <= self.token_cost <= 1:
            raise TrainingError(f"--token-cost is {self.token_cost}; use 0 to 1")
        if not 0 <= self.seed < 2**32:
            raise TrainingError(f"--seed is {self.seed}; use 0 to {2**32 - 1}")
        if self.episodes is not None and self.episodes < 1:
            raise TrainingError(f"--episodes is {self.episodes}; use at least 1")
        for name in ("picks", "precision", "start", "reward"):
            known = get_args(TrainSettings.__annotations__[name])
            if (given := getattr(self, name)) not in known:
                raise TrainingError(
                    f"--{name} is {given!r}; use {', '.join(known[:-1])} or {known[-1]}"
                )
        tunes_layers = self.tune_encoder and not fast_source(self.encoder)
        if self.encoder_layers is not None and not (tunes_layers and self.encoder_layers > 0):
            raise TrainingError(
                "--encoder-layers takes at least 1, and needs --tune-encoder without fast"
            )
        from shotpick_training.methods.registry import find_method  # It imports this module.

        find_method(self)
        if self.init_from and (self.tune_encoder or self.encoder != DEFAULT_ENCODER):
            raise TrainingError(
                "--init-from keeps that bundle's encoder as it is; "
                "leave out --encoder and --tune-encoder"
            )

    @property
    def method_options(self) -> set[str]:
        """The options in use that not every method takes."""
        used = {
            "--init-from": self.init_from,
            "--tune-encoder": self.tune_encoder,
            "--encoder fast": fast_source(self.encoder),
            "--picks": self.picks != "auto",
            "--precision int8": self.precision == "int8",
            "--episodes": self.episodes,
            "--pad-length": self.pad_length != TrainSettings.pad_length,
            "--start": self.start != TrainSettings.start,
            "--reward": self.reward != TrainSettings.reward,
        }
        return {option for option, value in used.items() if value}


Settings = TrainSettings  # Its earlier name.
