"""Checks that queries and examples have the shape that a template expects."""

from difflib import get_close_matches

from shotpick.errors import DataError
from shotpick.prompts.template import Template
from shotpick.schema.examples import Example, Input
from shotpick.values import as_text
from shotpick.values.tools import has_broken_call, tool_names


def misfit(template: Template, value: Input, image: str | None) -> tuple[str, str] | None:
    """Say why a question cannot be shown: the field at fault, and the problem."""
    if problem := _input_problem(template, value):
        return "input", problem
    if template.images and image is None:
        return "image", "is required, since this pool's examples have images"
    if image is not None and not template.images:
        return "image", "cannot be used, since this pool's examples have no images"
    return None


def example_misfit(template: Template, example: Example) -> tuple[str, str] | None:
    """Say why an example cannot be shown. Its output may also call an unknown tool."""
    known = tool_names([*template.tools, *(example.tools or ())])
    if unknown := [c["name"] for c in template.calls(example.output) if c["name"] not in known]:
        return (
            "output",
            f"calls {unknown[0]!r}, but the tools are {known}; send its schema as tools",
        )
    if has_broken_call(example.output, known):
        return "output", "has a call whose arguments are not a valid JSON object"
    if template.labels and (label := as_text(example.output)) not in template.labels:
        alike = "".join(
            f"; is {near!r} meant?" for near in get_close_matches(label, template.labels, 1)
        )
        return "output", f"is {label[:200]!r}, which is not one of the declared labels{alike}"
    return misfit(template, example.input, example.image)


def _input_problem(template: Template, value: Input) -> str | None:
    if isinstance(value, str):
        if names := template.named_fields:
            return f"is text, but an object with the fields {list(names)} is expected"
    elif template.fields == ():
        return "is an object, but this pool's inputs are text"
    elif missing := [name for name in template.required_fields if name not in value]:
        return f"lacks the field {missing[0]!r}; it has {list(value)}"
    elif template.fields and not any(name in value for name in template.fields):
        return f"has none of the fields {list(template.fields)}"
    return None


class InputCheck:
    """Checks examples one after another against a template and against the first of them."""

    def __init__(self, template: Template) -> None:
        self.template = template

    def __call__(self, example: Example) -> None:
        if self.template.fields is None:
            self.template = self.template.fitted(example)
        if problem := example_misfit(self.template, example):
            raise DataError(f"the {problem[0]} of example {example.id!r} {problem[1]}")
