"""`shotpick eval`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich import box
from rich.console import Console
from rich.table import Table
from typer import Argument, Exit, Option

from shotpick import ExampleFile, Selector, ShotpickError, read_examples
from shotpick.pool.segment import QUERY
from shotpick.prompts.checks import InputCheck
from shotpick_cli import options
from shotpick_cli.console import printable, progress
from shotpick_cli.llms import Llms
from shotpick_cli.settings_options import takes_settings
from shotpick_training import EvalSettings

if TYPE_CHECKING:
    from shotpick_training import LLM

_FAILED_GATE = 3  # 1 is an error, and 2 a wrong option.


@takes_settings(EvalSettings)
def evaluate(
    bundle: options.BundlePath,
    llm: Annotated[
        str,
        Option("--llm", help=f"{options.LLM_FORMS}; or none, for how often the answer is shown."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write report.json and report.html.")],
    test: Annotated[
        Path | None,
        Argument(
            metavar="[TEST]", help="Rows that are not in the pool. A learned bundle has its own."
        ),
    ] = None,
    methods: Annotated[
        str, Option(metavar="A,B", help="Names, or all. Default: those that need no LLM calls.")
    ] = "",
    input_column: options.InputColumn = None,
    output_column: options.OutputColumn = None,
    context_column: options.ContextColumn = None,
    sheet: options.Sheet = None,
    limit: Annotated[int | None, Option(min=1, help="Use only this many rows.")] = None,
    skip: Annotated[int, Option(min=0, help="Leave out this many rows at the start.")] = 0,
    validation: Annotated[
        Path | None,
        Option(metavar="FILE", help="Rows for baselines to tune on. Default: pool rows."),
    ] = None,
    config_llm: Annotated[
        str | None, Option(help="A smaller LLM for baselines to configure on.")
    ] = None,
    config_llm_url: Annotated[str | None, Option(help="As --llm-url, for --config-llm.")] = None,
    llm_url: options.LlmUrl = None,
    llm_format: options.LlmFormat = None,
    llm_concurrency: options.LlmConcurrency = 8,
    llm_timeout: options.LlmTimeout = 60,
    device: options.Device = "auto",
    cache_dir: options.CacheDir = None,
    encoding: options.Encoding = None,
    first_choice: options.FirstChoice = None,
    llm_option: options.LlmOption = None,
    price: options.PriceText = None,
    dry_run: options.DryRun = False,
    fail_if_worse: Annotated[
        bool,
        Option(
            "--fail-if-worse",
            help="Exit with 3 if the policy is worse than --against by more than --margin, "
            "or if there are too few rows to tell.",
        ),
    ] = False,
    **chosen: Any,
) -> None:
    """Compare a bundle with kNN and other methods: score, LLM calls and prompt length."""
    options.require_training("eval")
    names = [name.strip().lower() for name in methods.split(",") if name.strip()]
    if fail_if_worse and test is None:
        raise ShotpickError("--fail-if-worse needs a file of test rows")
    if fail_if_worse and names and not {"policy", "all"} & {*names}:
        names = ["policy", *names]
    # An LLM on CUDA needs only torch's GPU build; the selector uses the GPU if it can.
    selector = Selector.load(bundle, device="cpu" if device == "cpu" else "auto")
    settings = EvalSettings(names, **chosen)
    llms = Llms(llm_concurrency, llm_timeout, device, cache_dir, dry_run)
    try:
        if not dry_run:
            out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ShotpickError(f"cannot write to {out}: {error.strerror}") from None
    if test is None:
        cheaper = partial(llms.open, llm, llm_url, "messages", llm_option, price)
        _compare_cheaper(
            selector, cheaper, llms, settings, slice(skip, limit and skip + limit), out
        )
        return
    check = InputCheck(replace(selector.manifest.template, labels=()))
    columns = options.make_columns(
        input_column, output_column, sheet, check.template, encoding, first_choice
    )
    columns = replace(columns, own_tools=True, context=context_column)
    file = ExampleFile(test, check=check, columns=columns)
    rows = list(file)[skip:][:limit]
    file.warn_of_overlap(selector.pool.facts[QUERY])
    labelled = read_examples(validation, check=check, columns=columns) if validation else []

    from shotpick_training import evaluation
    from shotpick_training.evaluation.page import write_report
    from shotpick_training.llm.spending import parse_price
    from shotpick_training.summary import Summary

    trained, usual = Summary.of(selector.manifest), check.template.llm_format
    format = llm_format or (trained.llm_format if trained and trained.llm == llm else usual)
    answering = llms.open(llm, llm_url, format, llm_option, price) if llm != "none" else None
    with llms.cache() as cache:
        report = evaluation.evaluate(
            selector,
            rows,
            llm=answering,
            config_llm=llms.open(config_llm, config_llm_url, usual) if config_llm else None,
            validation=labelled,
            settings=replace(settings, cache_dir=cache),
            progress=progress(),
            price=parse_price(price) if price else None,
        )
    if dry_run:
        return
    write_report(report, out)
    _print_table(report.table())
    print(printable("\n".join([report.verdict(), *report.savings(), *report.notes])))
    print(f"Wrote {out / 'report.html'} and report.json")
    if fail_if_worse and report.gate:
        print(printable(f"{'Passed' if report.gate.passed else 'Failed'}. {report.gate.reason}"))
        raise Exit(0 if report.gate.passed else _FAILED_GATE)


def _compare_cheaper(
    selector: Selector,
    opened: Callable[[], "LLM | None"],
    llms: Llms,
    settings: EvalSettings,
    rows: slice,
    out: Path,
) -> None:
    """Say how often another model agrees with the one whose calls the bundle has learned."""
    from shotpick_training.evaluation.cheaper import compare_cheaper

    if not (selector.manifest.learned and (llm := opened())):
        raise ShotpickError(
            "name a file of test rows, or give a learned bundle and a cheaper --llm"
        )
    with llms.cache() as cache:
        report = compare_cheaper(
            selector, llm, replace(settings, cache_dir=cache), rows, progress()
        )
    if not llms.dry_run:
        (out / "cheaper.json").write_text(report.model_dump_json(indent=2))
        _print_table(report.table())
        print(f"On {report.rows:,} held-back calls. Wrote {out / 'cheaper.json'}")


def _print_table(rows: list[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(rows[0]):
        table.add_column(title, justify="right" if column else "left", no_wrap=True)
    for line in rows[1:]:
        table.add_row(*map(printable, line))
    Console(width=200, markup=False, highlight=False).print(table)
