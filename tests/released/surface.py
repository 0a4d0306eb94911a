"""What a program can be written against: functions and classes, flags, and routes."""

import dataclasses
import importlib
import inspect
import pkgutil

import typer
from pydantic import BaseModel

from shotpick_cli.app import app
from shotpick_service import Settings, create_app

PACKAGES = ("shotpick", "shotpick_training", "shotpick_service", "shotpick_cli")


def parameters(function):
    """In order. `?` marks an optional one, and `*` one that is given only by name."""
    if inspect.isclass(function) and issubclass(function, BaseModel):
        fields = function.model_fields.items()
        return [f"*{name}{'?' * (not field.is_required())}" for name, field in fields]
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "?" * (p.default is not p.empty)
        for p in found
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]


def functions():
    """For each module, every function, class and method without a leading underscore."""
    names = [
        module.name
        for package in PACKAGES
        for module in pkgutil.walk_packages(
            importlib.import_module(package).__path__, f"{package}."
        )
        if not module.name.endswith("__main__")
    ]
    return {name: dict(_defined(importlib.import_module(name))) for name in [*PACKAGES, *names]}


def _defined(module):
    for name, value in vars(module).items():
        own = getattr(value, "__module__", None) == module.__name__
        if name.startswith("_") or not (own or name in getattr(module, "__all__", ())):
            continue
        yield name, parameters(value) if callable(value) else []
        if own and inspect.isclass(value):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            for member in vars(value).keys() - {"model_config", *(f.name for f in fields)}:
                if not member.startswith("_"):
                    found = getattr(value, member)
                    yield f"{name}.{member}", parameters(found) if callable(found) else []


def flags():
    """For each command, its flags and environment variables."""
    return {
        name: sorted(
            word for p in command.params for word in [*p.opts, str(p.envvar or "")] if word
        )
        for name, command in typer.main.get_command(app).commands.items()
    }


def routes(bundle):
    """Each route's parameters, and the fields of each body."""
    schema = create_app(Settings({"knn": bundle})).openapi()
    found = {
        f"{method.upper()} {path}": [p["name"] for p in operation.get("parameters", ())]
        for path, methods in schema["paths"].items()
        for method, operation in methods.items()
    }
    bodies = schema["components"]["schemas"].items()
    return found | {name: list(body.get("properties", ())) for name, body in bodies}
