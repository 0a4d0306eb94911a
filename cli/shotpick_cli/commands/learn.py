"""`shotpick learn`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shotpick import Client, Columns, Example, Template, build_index
from shotpick.encoders import DEFAULT_ENCODER
from shotpick.learning import learner
from shotpick.learning.calls import records_in_log
from shotpick_cli import options
from shotpick_cli.console import printable, progress


def learn(
    source: Annotated[
        str,
        Argument(metavar="URL|LOG", help="A gateway that runs with --record, or a log of calls."),
    ],
    out: Annotated[Path, Option(metavar="FOLDER", help="Gets a bundle for each kind of call.")],
    agreement: Annotated[
        float, Option(min=0.5, max=0.999, help="How often skipped calls must agree with the LLM.")
    ] = 0.95,
    api_key: options.ApiKey = None,
    namespace: Annotated[
        str | None, Option(help="Learn this namespace's calls, for it alone.")
    ] = None,
    price: options.PriceText = None,
    encoder: options.EncoderName = DEFAULT_ENCODER,
    keep_values: options.KeepValues = False,
    keep: options.Keep = None,
) -> None:
    """Build a bundle for each kind of recorded call, and say how many calls it can skip."""
    options.require_training("learn")
    from shotpick_training.llm.spending import hosted_price, parse_price

    given = parse_price(price) if price else None

    def price_of(model: str) -> tuple[float, float] | None:
        found = given or hosted_price(model)
        return (found.input, found.output) if found else None

    with ExitStack() as stack:
        if source.startswith(("http://", "https://")):
            client = Client(source, api_key=api_key, namespace=namespace, timeout=120)
            records = stack.enter_context(client).recorded_calls()
        else:
            records = records_in_log(source, Columns(keep_values=keep_values, keep=keep or ()))
        for line in learner.learn(records, out, partial(_build, encoder), agreement, price_of):
            print(printable(line), flush=True)
    if any(out.glob("*/manifest.json")):
        print(f"\nNext: shotpick serve {out}/* --upstream URL --skip-llm")


def _build(
    encoder: str, examples: Sequence[Example], out: Path, template: Template, labels: bool
) -> None:
    import shotpick_training as training

    if len({example.question_hash for example in examples}) < 20:
        build_index(examples, out, template=template, encoder=encoder)
        return
    settings = training.TrainSettings(encoder=encoder, task="label" if labels else "text")
    training.train(
        examples, out, llm=None, template=template, settings=settings, progress=progress()
    )
