"""Arranges examples so that a prompt shows each distinct context once."""

from collections.abc import Sequence

from shotpick.schema.examples import Example


def grouped(examples: Sequence[Example], own: str | None) -> list[int]:
    """Order the examples' places so that those with one context stand together.

    Those without any come first, and those with the request's `own` last, next to the query.
    """
    last = {example.context: place for place, example in enumerate(examples)}
    last |= {own: len(examples)} | {None: -1}
    return sorted(range(len(examples)), key=lambda place: last[examples[place].context])


def without_repeats(
    examples: Sequence[Example], own: str | None
) -> tuple[list[Example], str | None]:
    """Drop each context that equals the one before it, and at the end the request's `own`."""
    written, current = [], None
    for example in examples:
        repeats = example.context and example.context == current
        written.append(example.model_copy(update={"context": None}) if repeats else example)
        current = example.context or current
    return written, None if own == current else own
