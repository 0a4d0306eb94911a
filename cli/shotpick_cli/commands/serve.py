"""`shotpick serve`."""

from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, BadParameter, Option

import shotpick_service
from shotpick.errors import first_problem
from shotpick.runtime.options import flag
from shotpick_cli.settings_options import takes_settings
from shotpick_service import ServerSettings, parse_bundles


@takes_settings(ServerSettings, variables=True)
def serve(
    bundles: Annotated[
        list[str] | None,
        Argument(
            metavar="[NAME=]BUNDLE...",
            envvar="SHOTPICK_BUNDLES",
            help="A selector is named after its folder unless NAME= is given.",
        ),
    ] = None,
    try_query: Annotated[
        str | None, Option(envvar="SHOTPICK_TRY_QUERY", help="Print a curl line with this query.")
    ] = None,
    print_key: Annotated[
        bool, Option("--print-key", help="Print a link to the console that holds the admin key.")
    ] = False,
    **options: Any,
) -> None:
    """Serve POST /select for one or more bundles, and with --upstream the gateway."""
    try:
        settings = ServerSettings(parse_bundles(bundles or ()), **options)
    except ValidationError as error:
        name, problem = first_problem(error)
        raise BadParameter(problem, param_hint=flag(name)) from None
    shotpick_service.run(settings, try_query, print_key=print_key)
