"""Writes reference/commands.md from the command line's own help."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from typer.main import get_command

from shotpick_cli.app import app

PAGE = Path(__file__).with_name("reference") / "commands.md"
OPENING = """# Commands

`make docs` writes this page from `shotpick COMMAND --help`.
Each option of `serve` is also a variable: `--max-queue` is `SHOTPICK_MAX_QUEUE`.
"""


def row(option) -> str:
    """Describe one argument or option."""
    annotation = option.type_descriptor.annotation
    choices = get_args(annotation) if get_origin(annotation) is Literal else ()
    kind = option.metavar or "|".join(choices)
    name = f"{option.opts[0]} {kind}".strip() if option.opts[0][0] == "-" else kind or option.name
    default = "required" if option.required else option.default
    default = "" if default in (None, "") or default is False else default
    cells = (f"`{name}`", option.help or "", str(default))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def page() -> str:
    text = OPENING
    for name, command in get_command(app).commands.items():
        text += f"\n## `shotpick {name}`\n\n{' '.join(command.help.split())}\n\n"
        text += "| option | does | default |\n|---|---|---|\n"
        text += "".join(row(one) for one in command.params if not one.hidden)
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
