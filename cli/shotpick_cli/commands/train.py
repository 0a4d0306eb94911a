"""`shotpick train`."""

from collections import deque
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import shotpick_training as training
from shotpick import ExampleFile
from shotpick.bundle import check_destination
from shotpick.bundle.fitting import fit_template
from shotpick.prompts.checks import InputCheck
from shotpick_cli import options
from shotpick_cli.console import progress
from shotpick_cli.llms import Llms
from shotpick_cli.settings_options import takes_settings

if TYPE_CHECKING:
    from shotpick_training import Trained


@takes_settings(training.TrainSettings)
def train(
    examples: options.Examples,
    out: options.Out,
    llm: Annotated[str, Option("--llm", help=f"{options.LLM_FORMS}; or none, to spend no calls.")],
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Unseen rows. Default: hold some back.")
    ] = None,
    input_column: options.InputColumn = None,
    output_column: options.OutputColumn = None,
    context_column: options.ContextColumn = None,
    labels: options.Labels = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    first_choice: options.FirstChoice = None,
    template: options.TemplateText = None,
    instruction: options.Instruction = "",
    embed_fields: options.EmbedFields = "",
    tools: options.Tools = None,
    llm_url: options.LlmUrl = None,
    llm_format: options.LlmFormat = None,
    llm_concurrency: options.LlmConcurrency = 8,
    llm_timeout: options.LlmTimeout = 60,
    llm_option: options.LlmOption = None,
    price: options.PriceText = None,
    dry_run: options.DryRun = False,
    cache_dir: options.CacheDir = None,
    keep_values: options.KeepValues = False,
    keep: options.Keep = None,
    show_prose: options.ShowProse = False,
    **chosen: Any,
) -> None:
    """Train a selector from an LLM's feedback, and export it as a bundle."""
    options.require_training("train")
    settings = training.TrainSettings(**chosen)
    check = InputCheck(
        options.make_template(template, instruction, embed_fields, tools, labels, prose=show_prose)
    )
    columns = options.make_columns(
        input_column,
        output_column,
        sheet,
        check.template,
        encoding,
        first_choice,
        keep_values=keep_values,
        keep=keep,
        context=context_column,
    )
    unchecked = InputCheck(replace(check.template, labels=()))  # A row may be out of scope.
    held = ExampleFile(validation, check=unchecked, columns=columns) if validation else None
    pool = ExampleFile(examples, check=check, columns=columns, unseen=held)
    unseen = list(held) if held else None
    deque(islice(pool, 1000), maxlen=0)  # Refuse a wrong file before an LLM is loaded.
    check_destination(out)

    from shotpick_training.methods.registry import find_method

    find_method(settings)
    if dry_run:  # The encoder and the simulation have no bearing on what the calls cost.
        settings = replace(settings, tune_encoder=False, encoder_layers=None, precision="float32")
        settings = replace(settings, simulated_episodes=1)
    llms = Llms(llm_concurrency, llm_timeout, settings.device, cache_dir, dry_run)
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
            + (f"  behind after {s.rows} rows" if s.rows != summary.validation_rows else "")
            for name, s in standings.items()
        ]
        won, knn = standings[summary.winner], standings["knn"]
        verdict = (
            f"{summary.metric} {won.score:.3f} against kNN's {knn.score:.3f}, "
            f"with {won.mean_shots:.1f} shots on average"
        )
        if summary.winner == "knn":
            verdict = "neither policy seems better, so the bundle holds nearest neighbours"
        title = "Winner" if summary.settings["gate"] else "Exported, as --no-gate asks"
        lines += ["", f"{title}: {summary.winner}: {verdict}."]
        if summary.winner != "knn" and summary.against_knn:
            lines.append(f"It {summary.against_knn.sentence('kNN')}.")
        sign = -1 if summary.metric == "mae" else 1
        if summary.settings["gate"] and any(
            sign * (s.score - won.score) > 0 for s in standings.values()
        ):
            lines.append("So few rows do not decide alone. The earlier calls counted too.")
    elif summary.episodes is not None:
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
