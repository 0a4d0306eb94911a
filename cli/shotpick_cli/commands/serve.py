"""`shotpick serve`. Its options are the fields of `ServerSettings`."""

import inspect
from typing import Annotated, Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from typer import Argument, BadParameter, Option

import shotpick_service
from shotpick.errors import first_problem
from shotpick_service import ServerSettings, parse_bundles
from shotpick_service.settings import Secret


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """A switch that is on by default becomes `--no-NAME`."""
    name, default = (f"no_{name}", False) if field.default is True else (name, field.default)
    option = Option(_flag(name), envvar=f"SHOTPICK_{name.upper()}", help=field.description)
    kind: Any = Annotated[str | None if field.annotation == Secret else field.annotation, option]
    return inspect.Parameter(
        name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=kind
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


_FIELDS: dict[str, FieldInfo] = vars(ServerSettings)["__pydantic_fields__"]
_OPTIONS = {name: _parameter(name, field) for name, field in _FIELDS.items() if name != "bundles"}
Host = Annotated[str, _OPTIONS["host"].annotation.__metadata__[0]]
Port = Annotated[int, _OPTIONS["port"].annotation.__metadata__[0]]


def _own_parameters(
    bundles: Annotated[
        list[str],
        Argument(
            metavar="[NAME=]BUNDLE...",
            envvar="SHOTPICK_BUNDLES",
            help="A selector is named after its folder unless NAME= is given.",
        ),
    ],
    try_query: Annotated[
        str | None, Option(envvar="SHOTPICK_TRY_QUERY", help="Print a curl line with this query.")
    ] = None,
    print_key: Annotated[
        bool, Option("--print-key", help="Print a link to the console that holds the admin key.")
    ] = False,
) -> None:
    """Declare the options of `serve` that are not passed to `ServerSettings`."""


def serve(*args: Any, **kwargs: Any) -> None:
    """Serve POST /select for one or more bundles."""
    given = _SIGNATURE.bind(*args, **kwargs).arguments
    values: dict[str, Any] = {
        name: given[option.name] if option.name == name else not given[option.name]
        for name, option in _OPTIONS.items()
        if option.name in given
    }
    try:
        settings = ServerSettings(parse_bundles(given["bundles"]), **values)
    except ValidationError as error:
        name, problem = first_problem(error)
        raise BadParameter(problem, param_hint=_flag(name)) from None
    shotpick_service.run(settings, given.get("try_query"), print_key=given.get("print_key", False))


_parameters = [*inspect.signature(_own_parameters).parameters.values(), *_OPTIONS.values()]
_SIGNATURE = vars(serve)["__signature__"] = inspect.Signature(_parameters)
serve.__annotations__ = {parameter.name: parameter.annotation for parameter in _parameters}
