"""A LlamaIndex function mapping."""

from collections.abc import Callable
from typing import Any, Unpack

from shotpick.adapters.source import Location, Source
from shotpick.schema.request import Options


def few_shot_examples(
    source: Location, *, input_key: str = "query_str", **options: Unpack[Options]
) -> Callable[..., str]:
    """Make a function for `function_mappings` that writes the picks with the bundle's template."""
    opened = Source(source, options)

    def examples(**variables: Any) -> str:
        template = opened.template
        text = "".join(map(template.demonstration, opened.select(variables, input_key)))
        return text.removesuffix(template.separator)

    return examples
