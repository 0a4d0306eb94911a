"""`shotpick train`."""

from collections import deque
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from shotpick import ExampleFile
from shotpick.bundle import check_destination
from shotpick.bundle.fitting import fit_template
from shotpick.encoders import DEFAULT_ENCODER
from shotpick.prompts.template import InputCheck
from shotpick_cli import options
from shotpick_cli.console import progress
from shotpick_cli.llms import Llms

if TYPE_CHECKING:
    from shotpick_training import Trained


def train(
    examples: options.Examples,
    out: options.Out,
    llm: Annotated[str, Option("--llm", help=f"{options.LLM_FORMS}; or none, to spend no calls.")],
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Unseen rows. Default: hold some back.")
    ] = None,
    input_column: options.InputColumn = None,
    output_column: options.OutputColumn = None,
    sheet: options.Sheet = None,
    budget: Annotated[int, Option(metavar="CALLS", help="Hard cap on LLM calls.")] = 1000,
    budget_tokens: options.BudgetTokens = None,
    max_shots: options.MaxShots = 4,
    token_cost: Annotated[
        float, Option(help="What one average example must add to the reward to be shown.")
    ] = 0.01,
    method: Annotated[
        str, Option(help="autoselect; or a paper's own model: autoselect-vit or lsd.")
    ] = "autoselect",
    pad_length: Annotated[int, Option(help="autoselect-vit: tokens in a matrix.")] = 320,
    episodes: Annotated[
        int | None, Option(help="autoselect-vit and lsd. Default: by the budget.")
    ] = None,
    task: options.Task = None,
    metric: options.Metric = None,
    llm_url: options.LlmUrl = None,
    llm_format: options.LlmFormat = None,
    llm_concurrency: options.LlmConcurrency = 8,
    llm_timeout: options.LlmTimeout = 60,
    encoder: options.EncoderName = DEFAULT_ENCODER,
    tune_encoder: Annotated[
        bool, Option("--tune-encoder", help="Fine-tune the encoder with the policy.")
    ] = False,
    init_from: Annotated[
        Path | None, Option(metavar="BUNDLE", help="Start from this bundle's policy and encoder.")
    ] = None,
    index: options.Index = "auto",
    template: options.TemplateText = None,
    instruction: options.Instruction = "",
    embed_fields: options.EmbedFields = "",
    resume: Annotated[
        bool, Option("--resume", help="Also reuse the warm start. LLM replies are always reused.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    cache_dir: options.CacheDir = None,
    encoding: options.Encoding = None,
    picks: Annotated[
        Literal["auto", "compose", "aim"],
        Option(help="Cover the answer's parts, or bet on one guess. auto composes for text."),
    ] = "auto",
    prefer_short: Annotated[
        bool, Option("--prefer-short", help="Accept a slightly lower score for a shorter prompt.")
    ] = False,
    first_choice: options.FirstChoice = None,
    tools: options.Tools = None,
    pinned: options.Pinned = 0,
    encoder_prompt: options.EncoderPrompt = None,
    llm_option: options.LlmOption = None,
    budget_usd: options.BudgetUsd = None,
    price: options.PriceText = None,
    dry_run: options.DryRun = False,
    database: options.Database = None,
    precision: Annotated[
        Literal["auto", "int8", "float32"],
        Option(help="Of the encoder on CPUs. auto is int8 if the picks hold."),
    ] = "auto",
    encoder_layers: Annotated[
        int | None, Option(min=1, help="With --tune-encoder: distil it into this many layers.")
    ] = None,
    start: Annotated[
        Literal["paper", "nearest"],
        Option(help="autoselect-vit and lsd: nearest begins as nearest neighbours."),
    ] = "paper",
    reward: Annotated[
        Literal["aggregate", "query"],
        Option(help="autoselect-vit: the mean over five queries, or each query's own."),
    ] = "aggregate",
) -> None:
    """Train a selector from an LLM's feedback, and export it as a bundle."""
    options.require_training("train")
    check = InputCheck(options.make_template(template, instruction, embed_fields, tools))
    columns = options.make_columns(
        input_column, output_column, sheet, check.template, encoding, first_choice
    )
    held = ExampleFile(validation, check=check, columns=columns) if validation else None
    pool = ExampleFile(examples, check=check, columns=columns, unseen=held)
    unseen = list(held) if held else None
    deque(islice(pool, 1000), maxlen=0)  # Refuse a wrong file before an LLM is loaded.
    check_destination(out)

    import shotpick_training as training

    settings = training.TrainSettings(
        budget=budget,
        budget_tokens=budget_tokens,
        max_shots=max_shots,
        token_cost=token_cost,
        method=method,
        pad_length=pad_length,
        episodes=episodes,
        task=task,
        metric=metric,
        encoder=encoder,
        tune_encoder=tune_encoder,
        index=index,
        init_from=init_from,
        resume=resume,
        picks=picks,
        prefer_short=prefer_short,
        seed=seed,
        device=device,
        budget_usd=budget_usd,
        pinned=pinned,
        database=database,
        encoder_prompt=encoder_prompt,
        precision=precision,
        encoder_layers=encoder_layers,
        start=start,
        reward=reward,
    )
    if dry_run:  # The encoder and the simulation have no bearing on what the calls cost.
        settings = replace(settings, tune_encoder=False, encoder_layers=None, precision="float32")
        settings = replace(settings, simulated_episodes=1)
    llms = Llms(llm_concurrency, llm_timeout, device, cache_dir, dry_run)
    format = llm_format or fit_template(check.template, (), pool.hints).llm_format
    with llms.cache() as cache:
        trained = training.train(
            pool,
            cache / "bundle" if dry_run else out,
            llm=llms.open(llm, llm_url, format, llm_option, price),
            validation=unseen,
            template=check.template,
            settings=replace(settings, cache_dir=cache),
            progress=progress(),
        )
    if not dry_run:
        print(describe(trained, out))


def describe(trained: "Trained", out: Path) -> str:
    summary, manifest = trained.summary, trained.manifest
    lines = [""]
    if standings := summary.validation:
        lines.append(
            f"{f'{summary.validation_rows} validation rows':22}{summary.metric:>12}  shots  tokens"
        )
        lines += [
            f"{name:22}{s.score:12.3f}{s.mean_shots:7.1f}{s.mean_prompt_tokens:8.0f}"
            for name, s in standings.items()
        ]
        won, knn = standings[summary.winner], standings["knn"]
        verdict = (
            f"{summary.metric} {won.score:.3f} against kNN's {knn.score:.3f}, "
            f"with {won.mean_shots:.1f} shots on average"
        )
        if summary.winner == "knn":
            verdict = "neither trained policy beat it, so the bundle holds nearest neighbours"
        lines += ["", f"Winner: {summary.winner}: {verdict}."]
        if summary.winner != "knn" and summary.against_knn:
            lines.append(f"It {summary.against_knn.sentence('kNN')}.")
    elif summary.episodes:
        lines.append(
            f"Trained {summary.winner} for {summary.episodes:,} episodes. Nothing validated it, "
            "so compare it with kNN by `shotpick eval`."
        )
    else:
        lines.append("Winner: warm start. With --llm none, nothing compared it with kNN.")
    cached = summary.llm_calls - trained.paid.calls
    lines.append(
        f"Spent {summary.llm_calls:,} LLM calls and {summary.llm_tokens:,} tokens"
        + (f"; {cached:,} of the calls came from the cache." if cached else ".")
        + (f" This run cost about ${trained.paid_usd:,.4f}." if trained.paid_usd else "")
    )
    lines.append(f"Wrote {out}: {manifest.pool_size:,} examples, version {manifest.version}")
    return "\n".join(lines)
