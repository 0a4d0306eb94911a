"""From requests to picks: embed each query, find its guidance, and run the loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shotpick.bundle.model import LoadedModel
from shotpick.errors import DataError, RequestError
from shotpick.pool import Pool
from shotpick.prompts.messages import image_of
from shotpick.runtime.arrays import Floats
from shotpick.schema.conversation import last_user_turn
from shotpick.schema.images import as_base64
from shotpick.schema.request import Request
from shotpick.selecting.loop import run_loop
from shotpick.selecting.policy import KnnPolicy
from shotpick.selecting.query_state import QueryState
from shotpick.selecting.topic import earlier_questions, names_topic, topic_of
from shotpick.steps.guide import Guidance, Guide


class Queries(NamedTuple):
    """What requests are about."""

    texts: list[str]
    vectors: Floats
    cut: list[bool]
    """Whether the encoder saw only the start of each."""


class Picker:
    """A model and a pool, ready to pick."""

    def __init__(
        self, model: LoadedModel, pool: Pool, shots: int, pinned: Sequence[str] = ()
    ) -> None:
        self._model, self._pool, self._shots = model, pool, shots
        self._pinned = [int(row) for name in pinned for row in pool.rows_of([name])]
        self.guide = Guide(model, pool)

    def image(self, request: Request) -> str | None:
        """Find a request's image, which may lie in its last user turn."""
        if request.image or not (request.messages and self._model.template.images):
            return request.image
        found = image_of(request.turns[last_user_turn(request.turns) or 0])
        try:
            return as_base64(found[1]) if found else None
        except DataError as error:
            raise RequestError("messages", f"has an image that {error}") from None

    def embed(self, requests: Sequence[Request]) -> Queries:
        """Embed each query. A conversation's is its topic, which an earlier turn may name."""
        model, template = self._model, self._model.template
        texts = [template.embedded(r.query, self.image(r), r.context) for r in requests]
        try:
            vectors, cut = model.encoder.embed(texts)
        except DataError as error:  # Damage past an image's header shows only now.
            raise RequestError("image", str(error)) from None
        for i, request in enumerate(requests):
            if request.messages and not template.images:
                model.turns.keep(texts[i], vectors[i])
                earlier = earlier_questions(request.earlier) if len(self._pool) > 1 else []
                if earlier and not names_topic(self._pool, vectors[i : i + 1])[0]:
                    before = [template.embedded(text, None, request.context) for text in earlier]
                    turns = np.vstack([model.turns.vectors(before), vectors[i]])
                    texts[i], vectors[i] = topic_of(self._pool, [*before, texts[i]], turns)
        return Queries(texts, vectors, cut)

    def pick(
        self, requests: Sequence[Request], queries: Queries, *, believing: bool = False
    ) -> tuple[Sequence[QueryState], list[Guidance]]:
        policy, guided = self._model.policy, [*map(self.guide.guidance, requests, queries.vectors)]
        states = run_loop(
            policy,
            self._pool,
            policy.features.of_queries(queries.vectors, queries.texts),
            requests,
            self._shots,
            self._pinned,
            [guidance.steering for guidance in guided],
            believing=believing and isinstance(policy, KnnPolicy),
        )
        return states, guided

    def nearest(
        self, request: Request, query: Floats, guidance: Guidance, by_input: Pool
    ) -> QueryState:
        """Answer a request with nearest neighbours, on the pool as `Pool.by_input` gives it."""
        steering = guidance.steering and replace(guidance.steering, plan=[], ends_with_plan=False)
        knn, shots = KnnPolicy(len(query)), self._shots
        return run_loop(knn, by_input, query[None], [request], shots, self._pinned, [steering])[0]
