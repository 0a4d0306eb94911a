"""Turning examples and a query into a prompt or into chat messages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Literal

from shotpick.conversations.placing import instructed
from shotpick.conversations.turns import SYSTEM_ROLES, Message, last_user_turn, text_of
from shotpick.conversations.writing import (
    answered,
    fresh_ids,
    message,
    renumbered,
    transcript,
)
from shotpick.errors import DataError, expect
from shotpick.limits import MAX_LABELS
from shotpick.prompts.brief import brief
from shotpick.schema.examples import Example, Input
from shotpick.schema.selection import Demonstration
from shotpick.values import as_text
from shotpick.values.tools import Tool, ToolCall, as_tools, calls_of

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
    chat: bool = False
    """The examples are turns of conversations, so chat formats omit the default text."""
    tools: tuple[Tool, ...] = field(default=(), hash=False)
    """OpenAI function schemas. With them, chat formats show an output's calls as native ones."""
    shared_opening: str = ""
    """What every input begins with. It tells none apart, so it is not embedded."""

    values: Literal["masked", "kept"] | None = None
    """Whether a log was masked. With `kept`, recorded traffic is not masked either."""
    contexts: bool = False
    """Whether the examples have contexts. A context's words are then masked in what is embedded."""
    labels: tuple[str, ...] = ()
    """Every output that an example may have, if they were declared."""
    keep: tuple[str, ...] = ()
    """Regular expressions for text that masking spares, in the log and in recorded traffic."""
    prose: bool = False
    """Whether an agent's episodes show what was said between the calls."""

    def __post_init__(self) -> None:
        expect("a template's text and instruction", self.text, str, self.instruction)
        object.__setattr__(self, "tools", as_tools(self.tools))
        object.__setattr__(self, "labels", _as_labels(self.labels))
        slots = self._slots
        if slots.count("output") != 1 or slots[-1] != "output" or set(slots) <= _NOT_INPUT:
            raise DataError(
                f"the template {self.text!r} needs {{input}} or a named field, and then one "
                f"{{output}} as its last placeholder, as in {DEFAULT_TEMPLATE!r}"
            )

    def fitted(self, example: Example) -> "Template":
        """Return this template, expecting inputs of the same kind as `example`'s."""
        fields = () if isinstance(example.input, str) else (*example.input,)
        contexts = self.contexts or bool(example.context)
        return replace(self, fields=fields, images=example.image is not None, contexts=contexts)

    @property
    def named_fields(self) -> tuple[str, ...]:
        """The fields of an input, as far as they are known."""
        return self.fields or self.required_fields

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that this template reads: its named fields, and perhaps `input`."""
        beside = (
            self.fields is None and self._input_is_a_field({"input": ""}) and "input" in self._slots
        )
        return (*self.named_fields, *["input"] * beside)

    @property
    def llm_format(self) -> str | None:
        """The format that an LLM must be asked in: `messages` for chats, tools and images."""
        return "messages" if self.images or self.chat or self.tools else None

    def calls(self, output: object) -> list[ToolCall]:
        return calls_of(output) if self.tools else []

    @property
    def is_agent(self) -> bool:
        """Tell whether the examples are steps from an agent's log."""
        return self.chat and bool(self.tools)

    def shown(self, example: Example) -> Example:
        """Make an example what a prompt shows of it: for an agent, only what led to its action."""
        return brief(example) if self.is_agent else example

    def output_group(self, output: object) -> object:
        """Return what `max_per_output` counts: the tools that are called, or else the whole
        output.
        """
        return sorted({call["name"] for call in self.calls(output)}) or output

    def question(self, value: Input, choices: Sequence[str] | None = None) -> str:
        """Write an example's text up to where its output goes."""
        if isinstance(value, str) and not choices:
            return value.join(self._around_text)
        return self._filled(value, choices)

    @cached_property
    def _around_text(self) -> list[str]:
        """The pieces of a question that stand around an input of plain text."""
        marker = "\ud800"  # No valid text holds half a surrogate pair.
        return self._filled(marker, None).split(marker)

    def _filled(self, value: Input, choices: Sequence[str] | None) -> str:
        listed = "\n".join(f"- {choice}" for choice in choices or ())

        def fill(match: re.Match[str]) -> str:
            name = match[1]
            if name is None:
                return match[0][0]
            if name == "choices":
                return listed
            if isinstance(value, str):
                return value
            if name == "input" and not self._input_is_a_field(value):
                return "\n".join(f"{key}: {as_text(value[key])}" for key in self.field_order(value))
            return as_text(value[name])

        head = self._head_with_choices if choices else self._head
        return _SLOT.sub(fill, head)

    def answer(self, output: object) -> str:
        """Return what follows `question` in a demonstration."""
        return self._gap + as_text(output) + self.tail

    def demonstration(self, example: Example | Demonstration) -> str:
        """Write one example as it stands in a prompt, with the separator after it."""
        example = self.shown(example) if isinstance(example, Example) else example
        question = self._mark + self.question(
            _with_steps(example.input, example.steps), example.choices
        )
        question = self.introduced(example.context) + transcript(example.history) + question
        return question + self.answer(example.output) + self.separator

    def prompt(
        self,
        examples: Sequence[Example],
        value: Input,
        choices: Sequence[str] | None = None,
        context: str | None = None,
        conversation: Sequence[Message] | None = None,
    ) -> str:
        """Write the instruction, the demonstrations, the context and the open question.

        `conversation`, if given, is the one whose last user turn is `value`.
        """
        shown = "".join(map(self.demonstration, examples))
        return self.around(shown, value, choices, context, conversation)

    def around(
        self,
        shown: str,
        value: Input,
        choices: Sequence[str] | None,
        context: str | None,
        conversation: Sequence[Message] | None,
    ) -> str:
        """Do as `prompt` does, around demonstrations that are written already."""
        if not conversation:
            opening = self.introduced(self.instruction) + shown + self._mark
            return opening + self.introduced(context) + self.question(value, choices)
        system = list(takewhile(lambda turn: turn["role"] in SYSTEM_ROLES, conversation))
        turns = list(conversation)[len(system) :]
        opening = "".join(
            text_of(turn) + self.separator for turn in instructed(system, self.instruction)
        )
        last = last_user_turn(turns) or 0
        asked = self.question(_with_steps(value, turns[last + 1 :]), choices)
        asked = self.introduced(context) + asked
        return opening + shown + transcript(turns[:last]) + self._mark + asked

    def introduced(self, context: str | None) -> str:
        """Write a context as it stands before a question."""
        return context + self.separator if context else ""

    def turns(
        self, examples: Sequence[Example], beside: Sequence[Message], *, bare: bool
    ) -> list[list[Message]]:
        """Write each example as chat turns, with call ids that those `beside` do not use."""
        fresh, written = fresh_ids(beside), []
        for e in map(self.shown, examples):
            turns = [*renumbered(e.history, fresh)]
            asked = self.introduced(e.context) + self.turn(e.input, e.choices, bare=bare)
            turns.append(message("user", asked, e.image))
            turns += renumbered(e.steps, fresh)
            calls = self.calls(e.output)
            turns += answered(calls, fresh) if calls else [message("assistant", as_text(e.output))]
            written.append(turns)
        return written

    def turn(self, value: Input, choices: Sequence[str] | None, *, bare: bool) -> str:
        """Write a question as a user's turn. `bare` leaves out the default template's own words."""
        question = self.question(value, choices)
        if bare and self.text == DEFAULT_TEMPLATE:
            return question.removeprefix("Input: ").removesuffix("\nOutput:")
        return question

    @cached_property
    def tail(self) -> str:
        """The template's text after `{output}`."""
        return _SLOT.sub(lambda match: match[0][0], self.text[self._output.end() :])

    @property
    def _mark(self) -> str:
        """The text that stands for an image in a text prompt."""
        return _IMAGE_MARK if self.images else ""

    def _input_is_a_field(self, value: dict[str, object]) -> bool:
        """Tell whether `{input}` means one field.

        `{input}` is every field, unless one is called so and the template names others too.
        """
        named = any(slot not in {"input", *_NOT_INPUT} for slot in self._slots)
        return "input" in value and (named or self.fields == ("input",))

    def field_order(self, value: dict[str, object]) -> list[str]:
        """Order an input's fields, so that the order of keys in a request changes nothing."""
        known = [name for name in self.fields or () if name in value]
        return known + sorted(value.keys() - known)

    @cached_property
    def _slots(self) -> list[str]:
        return [match[1] for match in _SLOT.finditer(self.text) if match[1]]

    @cached_property
    def required_fields(self) -> tuple[str, ...]:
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


def _with_steps(value: Input, steps: Sequence[Message] | None) -> Input:
    return f"{as_text(value)}\n{transcript(steps)}".rstrip() if steps else value


def _as_labels(given: Sequence[object]) -> tuple[str, ...]:
    expect("labels", given, tuple | list)
    if len(labels := (*dict.fromkeys(map(as_text, given)),)) > MAX_LABELS:
        raise DataError(f"{len(labels):,} labels are over the limit of {MAX_LABELS:,}")
    return labels


_NOT_INPUT = {"output", "choices"}
