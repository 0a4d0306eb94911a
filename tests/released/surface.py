"""What the user docs show a program: functions and classes, flags, and routes.

Run with a release's code, this prints the `surface.json` that later code is held to.
"""

import importlib
import inspect
import json
from functools import reduce
from pathlib import Path

import typer
from pydantic import BaseModel

from shotpick_cli.app import app
from shotpick_service import ServerSettings, create_app

CLIENT = """
select select_many add get remove examples export reload purge namespaces delete_namespace describe
metadata
selectors healthy ready metrics feedback outcomes export_outcomes purge_outcomes proposals
accept dismiss audit versions traffic set_traffic make_default
"""
DOCUMENTED = {
    "shotpick": [
        *[
            "Example",
            "ExampleFile",
            "Columns",
            "read_examples",
            "Selection",
            "Client",
            "AsyncClient",
        ],
        *["ShotpickError", "RequestError", "ServiceError", "AuthenticationError", "NotFoundError"],
        *["UnavailableError", "ServiceTimeoutError"],
        *(
            f"Selector.{name}"
            for name in ["load", "from_examples", "select", "select_many", "edited", "save"]
        ),
        *(f"{kind}.{name}" for kind in ("Client", "AsyncClient") for name in CLIENT.split()),
    ],
    "shotpick.adapters": ["tracked"],
    "shotpick.adapters.dspy": ["ShotpickPredict"],
    "shotpick.adapters.langchain": [
        "ShotpickExampleSelector",
        "ShotpickExampleSelector.add_example",
    ],
    "shotpick.adapters.llamaindex": ["few_shot_examples"],
    "shotpick_training": [
        *["train", "evaluate", "open_llm", "TrainSettings", "EvalSettings"],
        *["LLM.run", "Call", "Reply", "Report.verdict"],
    ],
}


def parameters(function):
    """List them in order. `?` marks an optional one, and `*` one that is given only by name."""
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
    return {
        f"{path}:{name}": parameters(
            reduce(getattr, name.split("."), importlib.import_module(path))
        )
        for path, names in DOCUMENTED.items()
        for name in names
    }


def flags():
    """List each command's flags and environment variables."""
    return {
        name: sorted(
            word for p in command.params for word in [*p.opts, str(p.envvar or "")] if word
        )
        for name, command in typer.main.get_command(app).commands.items()
    }


def routes():
    """List each route's parameters, and the fields of its body and of its answer."""
    bundle = Path(__file__).with_name("v1") / "bundles/knn"
    schema = create_app(ServerSettings({"knn": bundle})).openapi()

    def fields(part, seen=()):
        if isinstance(part, dict) and "$ref" in part and part["$ref"] not in seen:
            body = schema["components"]["schemas"][part["$ref"].rpartition("/")[2]]
            for name, inner in body.get("properties", {}).items():
                yield from [name, *(f"{name}.{n}" for n in fields(inner, (*seen, part["$ref"])))]
        elif isinstance(part, dict | list):
            for inner in part.values() if isinstance(part, dict) else part:
                yield from fields(inner, seen)

    return {
        f"{method.upper()} {path}": [
            *(parameter["name"] for parameter in operation.get("parameters", ())),
            *(f"body.{name}" for name in fields(operation.get("requestBody"))),
            *(f"answer.{name}" for name in fields(operation["responses"]["200"])),
        ]
        for path, methods in schema["paths"].items()
        for method, operation in methods.items()
    }


if __name__ == "__main__":
    print(json.dumps({"functions": functions(), "flags": flags(), "routes": routes()}))
