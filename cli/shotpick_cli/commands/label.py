"""`shotpick label`."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from shotpick import Client, DataError, Example, Request, Selector, Template
from shotpick.bundle.fitting import columns_for
from shotpick.encoders import DEFAULT_ENCODER
from shotpick.labelling.queries import read_queries, worth_labelling
from shotpick.labelling.sheet import Row, check_sheet, write_sheet
from shotpick.reading.sheets import LABELLED_BY
from shotpick_cli import options
from shotpick_cli.console import printable, progress
from shotpick_cli.llms import Llms

_NEIGHBOURS = "model-labelled: nearest examples"


def label(
    queries: Annotated[
        str, Argument(metavar="QUERIES", help="A file of queries, or a recording server's URL.")
    ],
    out: Annotated[Path, Option(metavar="SHEET", help="A new .xlsx, .csv or .jsonl file.")],
    examples: Annotated[
        Path | None,
        Option(metavar="FILE|BUNDLE", help="What is labelled already. Default: the server's pool."),
    ] = None,
    count: Annotated[int, Option(min=1, help="How many queries to choose.")] = 200,
    labels: options.Labels = None,
    llm: Annotated[
        str | None, Option("--llm", help=f"Let it suggest the answers: {options.LLM_FORMS}.")
    ] = None,
    budget: Annotated[int, Option(min=1, metavar="CALLS", help="Hard cap on LLM calls.")] = 200,
    budget_usd: Annotated[float | None, Option(min=0, help="Hard cap in dollars.")] = None,
    input_column: options.InputColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    encoder: options.EncoderName = DEFAULT_ENCODER,
    selector: options.SelectorName = None,
    namespace: Annotated[
        str | None, Option(help="Use this namespace's queries and examples.")
    ] = None,
    api_key: options.ApiKey = None,
    llm_url: options.LlmUrl = None,
    llm_option: options.LlmOption = None,
    price: options.PriceText = None,
    cache_dir: options.CacheDir = None,
    device: options.Device = "auto",
) -> None:
    """Choose the queries that are most worth labelling, and write them with suggested answers."""
    check_sheet(out)
    if llm:
        options.require_training("label --llm")
    template = Template(labels=options.read_labels(labels))

    def selector_of(rows: Any) -> Selector:
        if rows:
            progress().note("Embedding the examples that are labelled already.")
        return Selector.from_examples(rows, template=template, encoder=encoder, device=device)

    is_bundle = bool(examples and (examples / "manifest.json").exists())
    known = Selector.load(examples, device=device) if examples and is_bundle else None
    known = known or (selector_of(examples) if examples else None)
    asked: Iterable[Example]
    if queries.startswith(("http://", "https://")):
        client = Client(
            queries, selector=selector, api_key=api_key, namespace=namespace, timeout=120
        )
        with client, tempfile.TemporaryDirectory() as folder:
            asked = []
            with progress().stage("fetching the recorded queries", None) as advance:
                for fields in client.recorded_queries():
                    asked.append(Example(**fields, output=None))
                    advance(1)
            if not known:
                client.export(exported := Path(folder, "pool.jsonl"))
                known = selector_of(exported if exported.read_bytes().count(b"\n") > 1 else ())
    else:
        known = known or selector_of(())
        columns = options.make_columns(input_column, None, sheet, Template(), encoding)
        asked = read_queries(queries, columns_for(known.model.template, columns))
    template = replace(known.model.template, labels=template.labels or known.model.template.labels)
    known = replace(known, model=replace(known.model, template=template))
    if template.images or template.tools:
        raise DataError("label takes text with plain answers, and not images or tool calls")
    chosen = worth_labelling(known, asked, count, progress())
    rows = [_suggested(known, query) for query in chosen]
    if llm and not (len(known.pool) or template.labels):
        raise DataError("--llm needs --examples or --labels, to know what an answer looks like")
    llms = Llms(8, 60, device, cache_dir, dry_run=False)
    if model := llm and llms.open(llm, llm_url, template.llm_format, llm_option, price):
        from shotpick_training.suggesting import suggest

        unsure = sorted(range(len(rows)), key=lambda i: rows[i].get("confidence", 0))
        with llms.cache() as cache:
            listed = [chosen[i] for i in unsure]
            said = suggest(known, listed, model, cache, progress(), calls=budget, usd=budget_usd)
        for i, answer in zip(unsure, said, strict=True):
            if answer is not None:
                rows[i] = _row(chosen[i], answer, f"model-labelled: {model.name}")
    given = [_row(e, e.output, "given") | {"id": e.id} | e.metadata for e in known.pool]
    outputs = template.labels or sorted(
        {str(e.output) for e in known.pool if known.manifest.calibration}
    )
    write_sheet(out, [*rows, *given], outputs)
    print(
        printable(f"Wrote {out}: {len(rows):,} queries to label, and then {len(given):,} examples.")
    )
    print("Correct each output, or clear it to leave the row out. Then run `shotpick index` on it.")


def _suggested(selector: Selector, query: Example) -> Row:
    if not len(selector.pool):
        return _row(query, None, "")
    (found,) = selector.run([Request.about(query)])
    if found.prediction:
        guess = _row(query, found.prediction.output, _NEIGHBOURS)
        return guess | {"confidence": round(found.prediction.confidence, 2)}
    return _row(query, found.demonstrations[-1].output, _NEIGHBOURS)


def _row(example: Example, output: Any, source: str) -> Row:
    asked = example.input if isinstance(example.input, dict) else {"input": example.input}
    around = example.model_dump(include={"context", "choices", "history", "steps"})
    return {**asked, "output": output, LABELLED_BY: source, **around}
