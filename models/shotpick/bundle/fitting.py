"""Fitting a template and an encoder to a pool, and saying where they do not suit it."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shotpick.encoders import EncoderFiles
from shotpick.encoders.text import unread_letters
from shotpick.errors import DataError, expect
from shotpick.prompts.checks import misfit
from shotpick.prompts.embedding import embedded, embedded_example
from shotpick.prompts.template import Template
from shotpick.prompts.tokens import load_tokenizer
from shotpick.reading import Columns
from shotpick.reading.hints import Hints
from shotpick.schema.examples import Example
from shotpick.values.tools import as_tools

logger = logging.getLogger("shotpick")

SAMPLE = 2000
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SHORTEST_OPENING = 100  # Characters. A shorter one costs the window little.
_MOST_WINDOWS = 8
_UNREAD_SHARE = 0.15


def as_template(
    template: Template | str | None,
    instruction: str = "",
    tools: Iterable[dict[str, Any]] = (),
    labels: Iterable[str] = (),
) -> Template:
    expect("template", template, Template | str | None)
    expect("instruction", instruction, str)
    given = template if isinstance(template, Template) else Template(template or Template.text)
    if isinstance(labels, str):
        raise DataError("labels is one text; pass a list")
    return replace(
        given,
        instruction=instruction or given.instruction,
        tools=as_tools(tools or given.tools),
        labels=(*labels,) or given.labels,
    )


def columns_for(template: Template, columns: Columns | None = None) -> Columns:
    """Add to `columns` the fields that the template or its pool has."""
    expect("columns", columns, Columns | None)
    columns = columns or Columns()
    return replace(
        columns,
        fields=columns.fields or template.columns,
        text_only=columns.text_only or template.fields == (),
        keep_values=columns.keep_values or template.values == "kept",
        keep=columns.keep or template.keep,
        has_contexts=columns.has_contexts or template.contexts,
    )


def fit_template(template: Template | None, examples: Iterable[Example], hints: Hints) -> Template:
    """Complete a template with what the file says, and with the pool's shared opening."""
    given = template or Template()
    try:
        exported = TypeAdapter(Template).validate_python(hints.template or {})
    except ValidationError:
        raise DataError("the template in the export's first line is damaged") from None
    fitted = replace(
        given,
        text=exported.text if given.text == Template.text else given.text,
        instruction=given.instruction or exported.instruction,
        separator=exported.separator if given.separator == Template.separator else given.separator,
        embed_fields=given.embed_fields or exported.embed_fields,
        chat=given.chat or hints.chat or exported.chat,
        tools=given.tools or hints.tools or exported.tools,
        values=given.values
        or exported.values
        or ("kept" if hints.columns.keep_values else "masked" if hints.chat else None),
        keep=given.keep or (*hints.columns.keep,) or exported.keep,
        prose=given.prose or exported.prose,
        labels=given.labels or exported.labels,
        contexts=given.contexts or exported.contexts,
        shared_opening="",
    )
    opening, count = None, 0
    for count, example in enumerate(examples, 1):  # noqa: B007
        if example.image or misfit(fitted.fitted(example), example.input, None):
            return fitted
        text = embedded(fitted.fitted(example), example.input)
        opening = text if opening is None else os.path.commonprefix([opening, text])  # noqa: RUF071
        if len(opening) < _SHORTEST_OPENING:
            return fitted
    if opening is None or count < 2:
        return fitted
    return replace(fitted, shared_opening=opening[: max(map(opening.rfind, " \n")) + 1])


def fit_encoder(files: EncoderFiles, template: Template, sample: Sequence[Example]) -> EncoderFiles:
    """Fit an encoder to a pool.

    If some inputs are longer than its window, it reads them in several.
    """
    if files.spec.kind not in ("transformer", "table") or not sample:
        return files
    template = template.fitted(sample[0])
    sample = [e for e in sample[:SAMPLE] if not misfit(template, e.input, None)]
    texts, spec = [embedded_example(template, example) for example in sample], files.spec
    encodings = load_tokenizer(files.preprocessor).encode_batch(texts)
    unread = [*map(unread_letters, encodings)]
    letters = [len("".join(text.split())) for text in texts]
    if poor := [
        e.id for e, u, n in zip(sample, unread, letters, strict=True) if u > _UNREAD_SHARE * n
    ]:
        logger.warning(
            "the encoder %s cannot read much of %s, so it will confuse them. For other scripts, "
            "use --encoder %s",
            spec.source,
            _some(poor, len(sample)),
            MULTILINGUAL,
        )
    long = {
        e.id: len(found)
        for e, found in zip(sample, encodings, strict=True)
        if len(found) > spec.max_tokens
    }
    if not long:
        return files
    most = _MOST_WINDOWS * spec.max_tokens
    cut = [name for name, length in long.items() if length > most]
    logger.warning(
        "the encoder's window of %d tokens is too short for %s, so long inputs are read in pieces"
        "%s. Picks are sharper if --embed-fields names only what matters, or with a longer window",
        spec.max_tokens,
        _some(list(long), len(sample)),
        f"; all after {most:,} tokens is cut from {_some(cut, len(sample))}" if cut else "",
    )
    return replace(files, spec=replace(spec, windows=_MOST_WINDOWS))


def _some(ids: Sequence[str], among: int) -> str:
    listed = ", ".join(map(repr, ids[:3])) + ", ..." * (len(ids) > 3)
    return f"{len(ids):,} of {among:,} examples (ids {listed})"
