"""The list of commands."""

from typing import Annotated

import typer

from shotpick import __version__
from shotpick_cli.commands import (
    audit,
    batch,
    demo,
    evaluate,
    index,
    inspect_file,
    key,
    label,
    learn,
    retrain,
    select,
    serve,
    train,
)
from shotpick_cli.console import show_logs

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    inspect_file.inspect,
    label.label,
    learn.learn,
    train.train,
    retrain.retrain,
    audit.audit,
    index.index,
    select.select,
    batch.batch,
    serve.serve,
    key.key,
):
    app.command()(command)
app.command("eval")(evaluate.evaluate)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def shotpick(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Learn which few-shot examples help your LLM, in what order, and how many."""
    show_logs()
