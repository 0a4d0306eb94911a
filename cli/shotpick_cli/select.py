"""`shotpick select`."""

import json
import sys
from typing import Annotated, Any

from typer import Argument, Option

from shotpick import RequestError, Selector
from shotpick.request import Format
from shotpick_cli import options
from shotpick_cli.console import printable


def select(
    bundle: options.BundlePath,
    query: Annotated[str, Argument(help="Text; or a JSON object, where inputs have fields.")],
    as_json: Annotated[bool, Option("--json", help="Print the whole response.")] = False,
    max_shots: Annotated[int | None, Option(help="Default: the trained length.")] = None,
    min_shots: Annotated[int, Option(help="Do not stop before this many.")] = 1,
    max_demo_tokens: Annotated[int | None, Option(help="Token budget for examples.")] = None,
    filter: Annotated[str | None, Option(metavar="JSON", help="Metadata to match.")] = None,
    exclude_id: Annotated[list[str] | None, Option(help="Repeatable.")] = None,
    exclude_query: Annotated[
        bool, Option("--exclude-query", help="Drop examples that equal the query.")
    ] = False,
    max_per_output: Annotated[int | None, Option(help="Cap on equal outputs.")] = None,
    choice: Annotated[list[str] | None, Option(help="A choice of the query. Repeatable.")] = None,
    context: Annotated[str | None, Option(help="Text to show before the query.")] = None,
    format: Annotated[Format, Option(help="Other than text, implies --json.")] = "text",
    device: options.Device = "auto",
) -> None:
    """Print the prompt for one query."""
    selector = Selector.load(bundle, device=device)
    selection = selector.select(
        _parse("query", query) if selector.manifest.template.fields else query,
        max_shots=max_shots,
        min_shots=min_shots,
        max_demo_tokens=max_demo_tokens,
        filter=_parse("filter", filter) if filter else None,
        exclude_ids=exclude_id or [],
        exclude_query=exclude_query,
        max_per_output=max_per_output,
        choices=choice or None,
        context=context,
        format=format,
    )
    if as_json or selection.prompt is None:
        print(selection.model_dump_json(indent=2))
    else:
        print(printable(selection.prompt) if sys.stdout.isatty() else selection.prompt)


def _parse(field: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise RequestError(field, 'must be a JSON object, such as {"name": "value"}') from None
