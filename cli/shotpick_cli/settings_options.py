"""Giving a command a flag for each field of a settings class that has a help text."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

from pydantic.fields import FieldInfo
from typer import Option

from shotpick.runtime.options import OnCommandLine, flag

Command = Callable[..., None]


def takes_settings(settings: type, *, variables: bool = False) -> Callable[[Command], Command]:
    """Add the flags to a command that takes `**options`, where they then arrive by field name.

    With `variables`, each is also read from the environment, as `SHOTPICK_NAME`.
    """
    fields: dict[str, FieldInfo] = vars(settings)["__pydantic_fields__"]
    added = {name: parameter(name, f, variables) for name, f in fields.items() if f.description}

    def decorate(command: Command) -> Command:
        def run(**given: Any) -> None:
            for name, one in added.items():
                given[name] = given[name] if one.name == name else not given.pop(one.name)
            command(**given)

        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        vars(run)["__signature__"] = inspect.Signature([*own, *added.values()])
        run.__annotations__ = {p.name: p.annotation for p in [*own, *added.values()]}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate


def parameter(name: str, field: FieldInfo, variable: bool) -> inspect.Parameter:
    """Make one field's flag. A switch that is on by default becomes `--no-NAME`."""
    name, default = (f"no_{name}", False) if field.default is True else (name, field.default)
    told = next((m for m in field.metadata if isinstance(m, OnCommandLine)), OnCommandLine())
    envvar = f"SHOTPICK_{name.upper()}" if variable else None
    option = Option(flag(name), envvar=envvar, help=field.description, metavar=told.metavar)
    constrained = any(hasattr(part, "__metadata__") for part in get_args(field.annotation))
    kind: Any = Annotated[told.kind or (str | None if constrained else field.annotation), option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
