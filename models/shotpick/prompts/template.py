"""Turning examples and a query into a prompt or into chat messages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from shotpick.errors import DataError
from shotpick.prompts.messages import Message, message
from shotpick.schema.examples import Example, Input
from shotpick.schema.selection import Demonstration
from shotpick.schema.values import as_text

DEFAULT_TEMPLATE = "Input: {input}\nOutput: {output}"
_SLOT = re.compile(r"\{\{|\}\}|\{(\w[\w .-]*)\}")
_IMAGE_MARK = "<image>\n"


@dataclass(frozen=True)
class Template:
    """How examples are written out, and which of their text is embedded.

    `text` may use `{input}`, `{choices}`, a field of the input by name, and last `{output}`.
    Values are substituted in one pass, so nothing inside them is ever read as template syntax.
    """

    text: str = DEFAULT_TEMPLATE
    instruction: str = ""
    separator: str = "\n\n"
    embed_fields: tuple[str, ...] = ()
    fields: tuple[str, ...] | None = None
    """The named fields of an input, in order: empty for text inputs, None until `fitted`."""
    images: bool = False
    """Whether every example and query has an image. It is then what is embedded."""

    def __post_init__(self) -> None:
        slots = self._slots
        if slots.count("output") != 1 or slots[-1] != "output" or set(slots) <= _NOT_INPUT:
            raise DataError(
                f"the template {self.text!r} needs {{input}} or a named field, and then one "
                f"{{output}} as its last placeholder, as in {DEFAULT_TEMPLATE!r}"
            )

    def fitted(self, example: Example) -> "Template":
        """This template, expecting inputs of the same kind as `example`'s."""
        fields = () if isinstance(example.input, str) else (*example.input,)
        return replace(self, fields=fields, images=example.image is not None)

    @property
    def named_fields(self) -> tuple[str, ...]:
        """The fields of an input, as far as they are known."""
        return self.fields or self._required

    def misfit(self, value: Input, image: str | None) -> tuple[str, str] | None:
        """Why a question cannot be rendered and embedded: `input` or `image`, and the problem."""
        if problem := self._input_problem(value):
            return "input", problem
        if self.images and image is None:
            return "image", "is required, since this pool's examples have images"
        if image is not None and not self.images:
            return "image", "cannot be used, since this pool's examples have no images"
        return None

    def _input_problem(self, value: Input) -> str | None:
        if isinstance(value, str):
            if names := self.named_fields:
                return f"is text, but an object with the fields {list(names)} is expected"
        elif self.fields == ():
            return "is an object, but this pool's inputs are text"
        elif missing := [name for name in self._required if name not in value]:
            return f"lacks the field {missing[0]!r}; it has {list(value)}"
        elif self.fields and not any(name in value for name in self.fields):
            return f"has none of the fields {list(self.fields)}"
        return None

    def embedded(self, value: Input, image: str | None = None) -> str:
        """What the encoder sees of an input: its text, or its image."""
        if image is not None:
            return image
        if isinstance(value, str):
            return value
        return "\n".join(as_text(value[name]) for name in self.embed_fields or self._order(value))

    def question(self, value: Input, choices: Sequence[str] | None = None) -> str:
        """Everything up to where the output goes."""
        listed = "\n".join(f"- {choice}" for choice in choices or ())

        def fill(match: re.Match[str]) -> str:
            name = match[1]
            if name is None:
                return match[0][0]
            if name == "choices":
                return listed
            if isinstance(value, str):
                return value
            if name == "input" and self.fields != ("input",):
                return "\n".join(f"{key}: {as_text(value[key])}" for key in self._order(value))
            return as_text(value[name])

        head = self._head_with_choices if choices else self._head
        return _SLOT.sub(fill, head)

    def answer(self, output: object) -> str:
        """What follows `question` in a demonstration."""
        return self._gap + as_text(output) + self.tail

    def demonstration(self, example: Example | Demonstration) -> str:
        """One example as it stands in a prompt, with the separator after it."""
        question = self._mark + self.question(example.input, example.choices)
        return question + self.answer(example.output) + self.separator

    def prompt(
        self,
        examples: Sequence[Example],
        value: Input,
        choices: Sequence[str] | None = None,
        context: str | None = None,
    ) -> str:
        """The instruction, the demonstrations, the context and the open question."""
        opening = self.instruction + self.separator if self.instruction else ""
        shown = "".join(map(self.demonstration, examples))
        return opening + shown + self._mark + self._asked(value, choices, context)

    def messages(
        self,
        examples: Sequence[Example],
        value: Input,
        choices: Sequence[str] | None = None,
        context: str | None = None,
        image: str | None = None,
    ) -> list[Message]:
        """The same as `prompt`, as OpenAI chat messages."""
        turns = [message("system", self.instruction)] if self.instruction else []
        for e in examples:
            turns.append(message("user", self.question(e.input, e.choices), e.image))
            turns.append(message("assistant", as_text(e.output)))
        return [*turns, message("user", self._asked(value, choices, context), image)]

    @cached_property
    def tail(self) -> str:
        """The template's text after `{output}`."""
        return _SLOT.sub(lambda match: match[0][0], self.text[self._output.end() :])

    @property
    def _mark(self) -> str:
        """Where a text prompt has an image."""
        return _IMAGE_MARK if self.images else ""

    def _asked(self, value: Input, choices: Sequence[str] | None, context: str | None) -> str:
        return (context + self.separator if context else "") + self.question(value, choices)

    def _order(self, value: dict[str, object]) -> list[str]:
        """A stable order, so that the order of keys in a request changes nothing."""
        known = [name for name in self.fields or () if name in value]
        return known + sorted(value.keys() - known)

    @cached_property
    def _slots(self) -> list[str]:
        return [match[1] for match in _SLOT.finditer(self.text) if match[1]]

    @cached_property
    def _required(self) -> tuple[str, ...]:
        named = [name for name in self._slots if name not in {"input", *_NOT_INPUT}]
        return (*dict.fromkeys([*named, *self.embed_fields]),)

    @cached_property
    def _output(self) -> re.Match[str]:
        return next(match for match in _SLOT.finditer(self.text) if match[1] == "output")

    @cached_property
    def _head(self) -> str:
        # Tokenizers attach a space to the word after it, so an open prompt must not end in one.
        return self.text[: self._output.start()].rstrip(" ")

    @cached_property
    def _gap(self) -> str:
        return self.text[len(self._head) : self._output.start()]

    @cached_property
    def _head_with_choices(self) -> str:
        if "choices" in self._slots:
            return self._head
        body, _, cue = self._head.rpartition("\n")
        if body and not _SLOT.search(cue):
            return f"{body}\nChoices:\n{{choices}}\n{cue}"
        return f"Choices:\n{{choices}}\n{self._head}"


_NOT_INPUT = {"output", "choices"}


class InputCheck:
    """Checks examples one after another against a template and against the first of them."""

    def __init__(self, template: Template) -> None:
        self.template = template

    def __call__(self, example: Example) -> None:
        if self.template.fields is None:
            self.template = self.template.fitted(example)
        if problem := self.template.misfit(example.input, example.image):
            raise DataError(f"the {problem[0]} of example {example.id!r} {problem[1]}")
