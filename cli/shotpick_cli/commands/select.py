"""`shotpick select`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shotpick import Request, Selector
from shotpick.schema.request import Format
from shotpick_cli import options
from shotpick_cli.console import printable


def select(
    bundle: options.BundlePath,
    query: Annotated[str, Argument(help="Text; or a JSON object, where inputs have fields.")],
    as_json: Annotated[bool, Option("--json", help="Print the whole response.")] = False,
    max_shots: options.ShotsAtMost = None,
    min_shots: options.MinShots = 1,
    max_demo_tokens: options.MaxDemoTokens = None,
    filter: options.Filter = None,
    prefer: options.Prefer = None,
    exclude_id: Annotated[list[str] | None, Option(help="An id to leave out. Repeatable.")] = None,
    exclude_query: options.ExcludeQuery = False,
    max_per_output: options.MaxPerOutput = None,
    choice: Annotated[list[str] | None, Option(help="A choice of the query. Repeatable.")] = None,
    image: Annotated[Path | None, Option(metavar="FILE", help="The query's image.")] = None,
    context: options.Context = None,
    explain: Annotated[bool, Option("--explain", help="Add a trace; implies --json.")] = False,
    format: Annotated[Format, Option(help="Other than text, implies --json.")] = "text",
    device: options.Device = "auto",
    max_distance: options.MaxDistance = None,
    placement: options.PlacementOption = None,
    max_tools: options.MaxTools = None,
) -> None:
    """Print the prompt for one query."""
    selector = Selector.load(bundle, device=device)
    selection = selector.select(
        options.json_object("query", query) if selector.manifest.template.fields else query,
        max_shots=max_shots,
        min_shots=min_shots,
        max_demo_tokens=max_demo_tokens,
        filter=options.json_object("filter", filter) if filter else None,
        prefer=options.json_object("prefer", prefer) if prefer else None,
        exclude_ids=exclude_id or [],
        exclude_query=exclude_query,
        max_per_output=max_per_output,
        choices=choice or None,
        image=image,
        context=context,
        format=format,
        explain=explain,
        max_distance=max_distance,
        placement=placement,
        max_tools=Request.model_fields["max_tools"].default if max_tools is None else max_tools,
    )
    for warning in selection.warnings or ():
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    if as_json or explain or selection.prompt is None:
        print(selection.model_dump_json(indent=2))
    else:
        print(printable(selection.prompt) if sys.stdout.isatty() else selection.prompt)
