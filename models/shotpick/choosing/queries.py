"""Understands requests: finds the text or image that each is about, and embeds it."""

from collections.abc import Sequence
from typing import NamedTuple

from shotpick.conversations.asking import typed
from shotpick.conversations.turns import last_user_turn
from shotpick.conversations.writing import image_of
from shotpick.errors import DataError, RequestError
from shotpick.model import LoadedModel
from shotpick.prompts.checks import misfit
from shotpick.prompts.embedding import embedded
from shotpick.prompts.template import Template
from shotpick.runtime.arrays import Floats
from shotpick.schema.request import Request
from shotpick.values.images import as_base64


class EmbeddedQuery(NamedTuple):
    """A query or a user's turn, as the encoder saw it."""

    text: str
    vector: Floats
    cut: bool = False
    """Whether the encoder saw only its start."""


def image_in(template: Template, request: Request) -> str | None:
    """Find a request's image, which may lie in its last user turn."""
    if request.image or not (request.messages and template.images):
        return request.image
    found = image_of(request.turns[last_user_turn(request.turns) or 0])
    try:
        return as_base64(found[1]) if found else None
    except DataError as error:
        raise RequestError("messages", f"has an image that {error}") from None


def check_query(template: Template, request: Request) -> None:
    """Raise `RequestError` unless a request's query has the shape of the pool's inputs."""
    if problem := misfit(template, request.query, image_in(template, request)):
        field = "messages" if request.messages else "query" if problem[0] == "input" else "image"
        raise RequestError(field, problem[1])
    if request.placement in ("note", "inline") and template.images:
        raise RequestError("placement", f"cannot be {request.placement}, which shows no images")


def understood(model: LoadedModel, requests: Sequence[Request]) -> list[EmbeddedQuery]:
    """Embed each request's query. That of a conversation is what the user typed last."""
    template, texts = model.template, []
    for request in requests:
        query = request.query
        if request.messages and isinstance(query, str):
            query = typed(query) or query
        texts.append(embedded(template, query, image_in(template, request), request.context))
    try:
        vectors, cut = model.encoder.embed(texts)
    except DataError as error:  # Damage past an image's header shows only now.
        raise RequestError("image", str(error)) from None
    for request, text, vector in zip(requests, texts, vectors, strict=True):
        if request.messages and not template.images:
            model.turns.keep(text, vector)
    return [*map(EmbeddedQuery, texts, vectors, cut)]


def earlier_turn(model: LoadedModel, request: Request, said: str) -> EmbeddedQuery:
    """Embed another turn of a request's conversation. An earlier step has usually done so."""
    text = embedded(model.template, said, None, request.context)
    return EmbeddedQuery(text, model.turns.vectors([text])[0])
