"""`shotpick audit`."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shotpick import AuthenticationError, Client, Selector, ServiceError, Template
from shotpick.audit import Finding
from shotpick.audit import audit as find_suspects
from shotpick.encoders import DEFAULT_ENCODER
from shotpick.schema.outcome import Outcome
from shotpick.values import as_text
from shotpick_cli import options
from shotpick_cli.console import printable

_WIDTH = 160


def audit(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A file of examples, a bundle, or a server's URL.")
    ],
    top: Annotated[int, Option(min=0, help="How many to list; 0 lists all.")] = 20,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines.")] = False,
    input_column: options.InputColumn = None,
    output_column: options.OutputColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    encoder: options.EncoderName = DEFAULT_ENCODER,
    selector: options.SelectorName = None,
    namespace: Annotated[str | None, Option(help="Audit this namespace's own examples.")] = None,
    api_key: options.ApiKey = None,
    device: options.Device = "auto",
) -> None:
    """Rank the examples that are probably wrong or harmful. Needs no LLM and no torch."""
    outcomes: list[Outcome] = []
    fine: set[str] = set()
    if source.startswith(("http://", "https://")):
        client = Client(
            source, selector=selector, api_key=api_key, namespace=namespace, timeout=120
        )
        with client, tempfile.TemporaryDirectory() as folder:
            client.export(exported := Path(folder, "pool.jsonl"))
            pool = Selector.from_examples(exported, encoder=encoder, device=device)
            with suppress(ServiceError):  # With no key, or too many examples, there are no marks.
                fine = set(client.fine_examples())
            with suppress(AuthenticationError):  # There is no key, or the server does not record.
                outcomes = client.export_outcomes()
    elif Path(source, "manifest.json").exists():
        pool = Selector.load(source, device=device)
    else:
        columns = options.make_columns(
            input_column, output_column, sheet, Template(), encoding, None
        )
        pool = Selector.from_examples(source, columns=columns, encoder=encoder, device=device)
    findings = [found for found in find_suspects(pool, outcomes) if found.example.id not in fine]
    for rank, finding in enumerate(findings[: top or None], 1):
        print(finding.model_dump_json() if as_json else printable(_describe(rank, finding)))
    if not as_json:
        print(f"{len(findings):,} of {len(pool.pool):,} examples are worth a look.")


def _describe(rank: int, finding: Finding) -> str:
    example = finding.example
    lines = [f"{rank}. {example.id} (suspicion {finding.suspicion:.2f})"]
    for name, value in (("input", example.input), ("output", example.output)):
        text = " ".join(as_text(value).split())
        lines.append(f"   {name + ':':8}{text[:_WIDTH]}{'...' * (len(text) > _WIDTH)}")
    return "\n".join([*lines, *(f"   - {reason.text}" for reason in finding.reasons), ""])
