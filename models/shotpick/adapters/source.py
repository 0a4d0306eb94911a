"""A local bundle or a server, behind the few calls that adapters make."""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from shotpick.adapters.tracking import CURRENT
from shotpick.client import Client
from shotpick.conversations.turns import Message, text_of
from shotpick.errors import DataError, RequestError, first_problem
from shotpick.prompts.template import Template
from shotpick.reading import cells
from shotpick.schema.examples import Example, Input
from shotpick.schema.request import Options, Query, make_request
from shotpick.schema.selection import Demonstration
from shotpick.selector import Selector
from shotpick.values import as_text

_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
Location = str | os.PathLike[str] | Selector | Client
"""A bundle's folder, a server's URL, or either one already opened."""


class Source:
    """The selector behind an adapter, which is either a local bundle or a server."""

    def __init__(self, location: Location, options: Options) -> None:
        make_request("Refuses a wrong option now, not at the first query.", options)
        self._folder = None
        if isinstance(location, str) and location.startswith(("http://", "https://")):
            location = Client(location)
        elif not isinstance(location, Selector | Client):
            self._folder, location = os.path.abspath(location), Selector.load(location)
        self._selector, self._options, self._editing = location, options, threading.Lock()

    def __deepcopy__(self, memo: object) -> Self:
        """Return this very source, so that a framework's copies of a prompt share one selector."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the source.

        A saved program holds the bundle's path or the server's address, and never a key.
        """
        return Source, (self._folder or self._selector, self._options)

    @cached_property
    def template(self) -> Template:
        if isinstance(self._selector, Selector):
            return self._selector.manifest.template
        about = self._selector.describe()
        shape = {
            "fields": (*about["fields"],),
            "images": about["images"],
            "tools": about.get("tools", ()),
        }
        return Template(about["template"], separator=about["separator"], **shape)

    def select(
        self, variables: Mapping[str, Any], input_key: str, earlier: Sequence[Message] = ()
    ) -> list[Demonstration]:
        """Select for a query.

        Return no examples for an empty one, which frameworks send to measure their prompts.
        """
        query: Query = _as_messages(variables.get(input_key)) or self._input(variables, input_key)
        if query != {} and cells.is_empty(query):
            return []
        if earlier and isinstance(query, str):
            query = [*earlier, {"role": "user", "content": query}]
        options: Options = {**self._options, "image": self._image(variables)}
        if isinstance(query, list) and not self.template.images:
            # The framework writes the prompt afresh at each turn, so it gets the last turn's.
            options = {"placement": "note", **options}
        if not (isinstance(self._selector, Client) and (block := CURRENT.get())):
            return self._selector.select(query, **options).demonstrations
        selection = self._selector.select(query, unit=block.unit, **options)
        if selection.selection_id:
            block.made.append((self._selector, selection.selection_id))
        return selection.demonstrations

    def add(self, variables: Mapping[str, Any], input_key: str, output_key: str) -> str:
        """Add an example to the pool.

        The other variables become metadata. A local bundle's folder is not changed.
        """
        if output_key not in variables:
            raise DataError(f"the example lacks {output_key!r}; it has {list(variables)}")
        used = {output_key, *(self.template.fields or [input_key])}
        used |= {"image"} if self.template.images else set()
        rest = {name: value for name, value in variables.items() if name not in used}
        try:
            given = self._input(variables, input_key)
            image = self._image(variables)
            example = Example(input=given, output=variables[output_key], image=image, metadata=rest)
        except ValidationError as error:
            raise DataError(" ".join(first_problem(error))) from None
        with self._editing:
            if isinstance(self._selector, Client):
                self._selector.add([example])
            else:
                self._selector = self._selector.edited(add=[example])
        return example.id

    def _image(self, variables: Mapping[str, Any]) -> Any:
        return variables.get("image") if self.template.images else None

    def _input(self, variables: Mapping[str, Any], input_key: str) -> Input:
        if fields := self.template.fields:
            given = _as_json(variables.get(input_key))
            inner = given if isinstance(given, dict) and input_key not in fields else {}
            return {n: _as_json(v) for n, v in {**inner, **variables}.items() if n in fields}
        if input_key not in variables:
            raise RequestError("input_key", f"is {input_key!r}, which is not in {list(variables)}")
        return as_text(_as_json(variables[input_key]))


def _as_json(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str)


def _as_messages(value: Any) -> list[Message]:
    """Return the spoken turns of LangChain's or OpenAI's messages. Anything else has none."""
    turns = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            role, content = item.get("role"), item.get("content")
        else:
            role, content = getattr(item, "type", None), getattr(item, "content", None)
        if role in _ROLES and isinstance(content, str | list):
            parts = (
                [{"text": p} if isinstance(p, str) else p for p in content]
                if isinstance(content, list)
                else content
            )
            turns.append({"role": _ROLES[role], "content": text_of({"content": parts})})
    return turns if any(turn["role"] == "user" for turn in turns) else []


def as_variables(shown: Demonstration, input_key: str, output_key: str) -> dict[str, Any]:
    """Write a demonstration as one flat dictionary, the way frameworks keep examples."""
    given = shown.input if isinstance(shown.input, dict) else {input_key: shown.input}
    extras = shown.model_dump(include={"choices", "image"})
    return {**shown.metadata, **extras, **given, output_key: shown.output}
