"""`shotpick eval`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from rich import box
from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from shotpick import ExampleFile, Selector, ShotpickError, read_examples
from shotpick.pool.segment import QUERY
from shotpick.prompts.checks import InputCheck
from shotpick_cli import options
from shotpick_cli.console import printable, progress
from shotpick_cli.llms import Llms
from shotpick_cli.settings_options import takes_settings
from shotpick_training import EvalSettings


@takes_settings(EvalSettings)
def evaluate(
    bundle: options.BundlePath,
    test: Annotated[Path, Argument(metavar="TEST", help="Rows that are not in the pool.")],
    llm: Annotated[
        str,
        Option("--llm", help=f"{options.LLM_FORMS}; or none, for how often the answer is shown."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write report.json and report.html.")],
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
    **chosen: Any,
) -> None:
    """Compare a bundle with kNN and other methods: score, LLM calls and prompt length."""
    options.require_training("eval")
    names = [name.strip().lower() for name in methods.split(",") if name.strip()]
    # An LLM on CUDA needs only torch's GPU build; the selector uses the GPU if it can.
    selector = Selector.load(bundle, device="cpu" if device == "cpu" else "auto")
    settings = EvalSettings(names, **chosen)
    check = InputCheck(replace(selector.manifest.template, labels=()))
    columns = options.make_columns(
        input_column, output_column, sheet, check.template, encoding, first_choice
    )
    columns = replace(columns, own_tools=True, context=context_column)
    file = ExampleFile(test, check=check, columns=columns)
    rows = list(file)[skip:][:limit]
    file.warn_of_overlap(selector.pool.facts[QUERY])
    labelled = read_examples(validation, check=check, columns=columns) if validation else []
    try:
        if not dry_run:
            out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ShotpickError(f"cannot write to {out}: {error.strerror}") from None

    from shotpick_training import evaluation
    from shotpick_training.evaluation.page import write_report
    from shotpick_training.llm.spending import parse_price
    from shotpick_training.summary import Summary

    llms = Llms(llm_concurrency, llm_timeout, device, cache_dir, dry_run)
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
    header, *lines = report.table()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        table.add_column(title, justify="right" if column else "left", no_wrap=True)
    for line in lines:
        table.add_row(*line)
    Console(width=200, markup=False, highlight=False).print(table)
    print(printable("\n".join([report.verdict(), *report.savings(), *report.notes])))
    print(f"Wrote {out / 'report.html'} and report.json")
