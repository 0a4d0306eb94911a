"""The options of training and of evaluation. Each field with a help text is also a flag."""

import os
from collections.abc import Callable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, InstanceOf, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from shotpick import Example, Selector
from shotpick.encoders import DEFAULT_ENCODER
from shotpick.encoders.distil import fast_source
from shotpick.limits import MAX_SHOTS
from shotpick.pool.approximate import IndexChoice
from shotpick.runtime.device import DeviceChoice
from shotpick.runtime.options import OnCommandLine, flag, option
from shotpick_training.errors import TrainingError

MIN_BUDGET = 20

_BudgetTokens = Annotated[int | None, option("Hard cap on the tokens of the LLM.", ge=1)]
_BudgetUsd = Annotated[float | None, option("Hard cap on the money spent, in dollars.", gt=0)]
_Task = Annotated[
    Literal["label", "choice", "text", "number"] | None,
    option("The kind of output. Default: inferred."),
]
_Metric = Annotated[
    str | Callable[[str, Example], float] | None,
    option(
        "accuracy, exact_match, token_f1, mae, json, json_f1, set, tool_call, sql, final_number or "
        "MODULE:FUNCTION. Default: inferred."
    ),
    OnCommandLine(kind=str | None),
]
_Seed = Annotated[int, option("Seeds every random choice.", ge=0, lt=2**32)]
_Database = Annotated[
    Path | None,
    option("The SQLite file that the metric sql runs on, or a folder of them."),
    OnCommandLine("PATH"),
]
_NOT_REPEATED = {"cache_dir", "database", "device", "init_from", "metric", "resume"}


def default_cache_dir() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("SHOTPICK_CACHE_DIR") or Path(home, "shotpick"))


def _explained(cls: type, given: Any, validate: Callable[[Any], Any]) -> Any:
    """Turn pydantic's complaint into a `TrainingError` that names the flag."""
    try:
        return validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        why = problem["msg"].replace("Input should", "it should")
        raise TrainingError(
            f"{flag(str(problem['loc'][0]))} is {problem['input']!r}; {why}"
        ) from None


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class TrainSettings:
    """How `train` runs. The fields without a help text are the recipe's own numbers."""

    budget: Annotated[int, option("Hard cap on LLM calls."), OnCommandLine("CALLS")] = 1000
    budget_tokens: _BudgetTokens = None
    max_shots: Annotated[
        int | None,
        option(
            "The most examples in a prompt. Default: 8; a paper's model, 4.", ge=1, le=MAX_SHOTS
        ),
    ] = None
    token_cost: Annotated[
        float, option("What one average example must add to the reward to be shown.", ge=0, le=1)
    ] = 0.01
    method: Annotated[
        str, option("How to train: autoselect, or a paper's autoselect-vit or lsd.")
    ] = "autoselect"
    pad_length: Annotated[int, option("For autoselect-vit: the tokens in a matrix.")] = 320
    episodes: Annotated[
        int | None,
        option("How many episodes autoselect-vit or lsd trains for.", ge=0),
    ] = None
    task: _Task = None
    metric: _Metric = None
    encoder: Annotated[
        str, option("A hub name or a folder; or fast, for a table of token vectors.")
    ] = DEFAULT_ENCODER
    tune_encoder: Annotated[bool, option("Fine-tune the encoder with the policy.")] = False
    index: Annotated[
        IndexChoice, option("The kind of index. auto searches exactly while that is quick.")
    ] = "auto"
    init_from: Annotated[
        Path | None, option("Start from this bundle's policy and encoder."), OnCommandLine("BUNDLE")
    ] = None
    resume: Annotated[bool, option("Reuse an earlier run's work that needed no LLM.")] = False
    seed: _Seed = 0
    device: Annotated[DeviceChoice, option("cuda fails where there is no GPU.")] = "auto"
    cache_dir: Path = field(default_factory=default_cache_dir)

    training_rows: int = 20_000
    """A larger pool is sampled for training. All of it goes into the bundle."""
    warm_steps: int = 600
    tune_epochs: int = 4
    tune_steps: tuple[int, int] = (300, 1500)
    """The fewest and the most steps of encoder tuning, whatever the pool's size."""
    validation_share: float = 0.4
    """The part of the budget for comparing the finished candidates."""
    explore_share: float = 0.35
    """The part of the budget for the calls that the reward model is first fitted to."""
    trust: float = 0.3
    """The correlation on held-back calls below which the reward model is not used."""
    simulated_episodes: int = 120
    queries_per_episode: int = 32
    rollouts: int = 3
    """K in Algorithm 1."""
    beta: float | None = None
    """Eq. 11's temperature: a lower one follows the rewards more closely. Default: the method's."""
    replay_capacity: int = 200
    replay_batch: int = 10

    picks: Annotated[
        Literal["auto", "compose", "aim"],
        option("Cover the answer's parts, or aim at whole answers. auto composes for text."),
    ] = "auto"
    prefer_short: Annotated[bool, option("Accept a slightly lower score for a shorter prompt.")] = (
        False
    )
    budget_usd: _BudgetUsd = None
    pinned: Annotated[
        int,
        option("Open every prompt with so many fixed examples, to be cached.", ge=0, le=MAX_SHOTS),
    ] = 0
    database: _Database = None
    encoder_prompt: Annotated[
        str | None, option("Put before every text that is embedded. Default: the model's own.")
    ] = None
    precision: Annotated[
        Literal["auto", "int8", "float32"],
        option("The encoder's precision on CPUs. auto is int8 if the picks hold."),
    ] = "auto"
    encoder_layers: Annotated[
        int | None,
        option("Distil the encoder into so many layers. Default: 3 if the picks hold.", ge=1),
    ] = None
    start: Annotated[
        Literal["paper", "nearest"] | None,
        option("Where a paper's model starts. Default: nearest for lsd's shared recipe."),
    ] = None
    reward: Annotated[
        Literal["aggregate", "query"],
        option(
            "For autoselect-vit with --recipe paper: the mean of five queries, or each one's own."
        ),
    ] = "aggregate"
    recipe: Annotated[
        Literal["shared", "paper"],
        option("For autoselect-vit and lsd: paper learns from real calls alone, unvalidated."),
    ] = "shared"
    gate: Annotated[
        bool, option("Export the trained policy even if validation prefers another.")
    ] = True

    _explain = model_validator(mode="wrap")(classmethod(_explained))  # type: ignore[arg-type]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.encoder_layers and (fast_source(self.encoder) or self.init_from):
            raise TrainingError("--encoder-layers cannot go with --encoder fast or --init-from")
        if self.init_from and (self.tune_encoder or self.encoder != DEFAULT_ENCODER):
            raise TrainingError(
                "--init-from keeps that bundle's encoder as it is; "
                "leave out --encoder and --tune-encoder"
            )
        return self

    @property
    def shots(self) -> int:
        """`max_shots`, or else the method's own."""
        return self.max_shots or (8 if self.method == "autoselect" else 4)

    def to_repeat(self) -> dict[str, Any]:
        """List the settings that a manifest keeps for `retrain`: no path, and no code to run."""
        return {name: value for name, value in vars(self).items() if name not in _NOT_REPEATED}


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class EvalSettings:
    """How `evaluate` runs."""

    methods: Sequence[str] = ()
    """Default: the cheap ones. `all` is every one that suits the task. kNN always runs."""
    budget: Annotated[
        int | None,
        option("Give every method this many calls to configure."),
        OnCommandLine("CALLS"),
    ] = None
    budget_tokens: _BudgetTokens = None
    task: _Task = None
    metric: _Metric = None
    seed: _Seed = 0
    cache_dir: Path = field(default_factory=default_cache_dir)
    budget_usd: _BudgetUsd = None
    database: _Database = None
    against: Annotated[
        str | Path | InstanceOf[Selector],
        option("What the verdict compares the policy with: a method, or another bundle."),
        OnCommandLine("METHOD|BUNDLE", str),
    ] = "knn"
    lengths: Annotated[bool, option("Score 1 to 16 shots too, even if --methods is given.")] = False
    margin: Annotated[
        float, option("How much worse than --against the policy's score may be.", ge=0)
    ] = 0.02

    _explain = model_validator(mode="wrap")(classmethod(_explained))  # type: ignore[arg-type]
