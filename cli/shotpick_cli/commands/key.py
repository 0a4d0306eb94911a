"""`shotpick key`."""

from typing import Annotated

from typer import Argument, Option

from shotpick import ShotpickError


def key(
    namespace: Annotated[
        str, Argument(metavar="NAMESPACE", help="The only namespace that the key works in.")
    ],
    write: Annotated[
        bool, Option("--write", help="Let it edit that namespace's examples.")
    ] = False,
    days: Annotated[float, Option(min=0, max=3650, help="Days until the key expires.")] = 30,
    admin_key: Annotated[
        str,
        Option(
            envvar="SHOTPICK_ADMIN_KEY",
            help="The admin key that the servers run with.",
            show_default=False,
        ),
    ] = "",
) -> None:
    """Print a key for one customer's namespace."""
    from shotpick_service.web.keys import make_key

    if not admin_key.strip():
        raise ShotpickError("set SHOTPICK_ADMIN_KEY to the servers' admin key, which signs it")
    print(make_key(admin_key.strip(), namespace, write=write, days=days))
