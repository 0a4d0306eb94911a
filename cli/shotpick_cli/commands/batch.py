"""`shotpick batch`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from shotpick import ShotpickError
from shotpick.bundle import read_manifest
from shotpick.reading import RowFile
from shotpick_cli import options
from shotpick_cli.console import printable, progress

SOME_REJECTED = 3


def batch(
    bundle: options.BundlePath,
    queries: Annotated[Path, Argument(metavar="QUERIES", help=f"A {options.FILE_KINDS} file.")],
    out: Annotated[Path, Option(metavar="FILE", help="JSON Lines, unless it ends in .parquet.")],
    format: Annotated[
        Literal["text", "messages", "anthropic", "responses", "openai-batch"],
        Option(help="The format of each prompt."),
    ] = "text",
    model: Annotated[
        str | None, Option(help="The model that openai-batch names. Default: the bundle's LLM.")
    ] = None,
    body: Annotated[
        str | None, Option(metavar="JSON", help="More fields for each openai-batch request.")
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="Run on a local Dask cluster.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    input_column: options.InputColumn = None,
    output_column: options.OutputColumn = None,
    sheet: options.Sheet = None,
    max_shots: options.ShotsAtMost = None,
    min_shots: options.MinShots = 1,
    max_demo_tokens: options.MaxDemoTokens = None,
    filter: options.Filter = None,
    prefer: options.Prefer = None,
    exclude_query: options.ExcludeQuery = False,
    max_per_output: options.MaxPerOutput = None,
    context: options.Context = None,
    device: options.Device = "auto",
    encoding: options.Encoding = None,
    max_distance: options.MaxDistance = None,
    placement: options.PlacementOption = None,
    max_tools: options.MaxTools = None,
) -> None:
    """Turn a file of queries into prompts. After a kill, run it again and it goes on.

    Bad rows go to a reject file beside the output, and the exit status is then 3.
    """
    from shotpick_cli.batching import Job, choose_runner, choose_writer, run_job

    manifest = read_manifest(bundle)
    if format != "openai-batch" and (model or body):
        raise ShotpickError("--model and --body are for --format openai-batch")
    trained_on = (manifest.training or {}).get("llm", "")
    extra = options.json_object("body", body) if body else {}
    writer = choose_writer(out, format, {"model": model or _openai_model(trained_on), **extra})
    columns = options.make_columns(input_column, output_column, sheet, manifest.template, encoding)
    defaults: dict[str, object] = {
        "max_shots": max_shots,
        "min_shots": min_shots,
        "max_demo_tokens": max_demo_tokens,
        "filter": options.json_object("filter", filter) if filter else None,
        "exclude_query": exclude_query,
        "max_per_output": max_per_output,
        "context": context,
        "format": "messages" if format == "openai-batch" else format,
    }
    optional = {"max_distance": max_distance, "placement": placement, "max_tools": max_tools}
    defaults |= {"prefer": options.json_object("prefer", prefer)} if prefer else {}
    defaults |= {name: value for name, value in optional.items() if value is not None}
    images = queries.absolute().parent if manifest.template.images else None
    job = Job(str(bundle.absolute()), manifest.version, device, columns, defaults, images)
    runner = choose_runner(workers, scheduler)
    done = run_job(job, RowFile(queries, columns, whole_logs=True), out, runner, writer, progress())
    print(printable(f"Wrote {done.answered:,} prompts to {', '.join(map(str, done.files))}"))
    if done.rejected:
        print(printable(f"Rejected {done.rejected:,} rows; the reasons are in {done.rejects}"))
        raise Exit(SOME_REJECTED)


def _openai_model(llm: str) -> str | None:
    provider, _, name = llm.partition(":")
    return name if provider == "openai" else None
