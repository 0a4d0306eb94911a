"""`shotpick serve`. Every option is also a `SHOTPICK_*` variable."""

from typing import Annotated

from typer import Argument, Option

from shotpick.device import DeviceChoice

Host = Annotated[str, Option(envvar="SHOTPICK_HOST", help="The address to listen on.")]
Port = Annotated[int, Option(envvar="SHOTPICK_PORT", min=0, max=65535, help="0 takes a free one.")]


def serve(
    bundles: Annotated[
        list[str],
        Argument(
            metavar="[NAME=]BUNDLE...",
            envvar="SHOTPICK_BUNDLES",
            help="A selector is named after its folder unless NAME= is given.",
        ),
    ],
    host: Host = "127.0.0.1",
    port: Port = 8000,
    device: Annotated[
        DeviceChoice, Option(envvar="SHOTPICK_DEVICE", help="cuda fails where there is no GPU.")
    ] = "auto",
    try_query: Annotated[
        str | None,
        Option(envvar="SHOTPICK_TRY_QUERY", help="Once ready, print a curl line with this query."),
    ] = None,
) -> None:
    """Serve POST /select for one or more bundles."""
    from shotpick_service import Settings, parse_bundles, run

    run(Settings(parse_bundles(bundles), host=host, port=port, device=device), try_query)
