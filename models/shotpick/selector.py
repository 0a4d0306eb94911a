"""`Selector`: a loaded bundle that answers queries."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, Unpack

from shotpick.bundle import Bundle, Manifest
from shotpick.bundle.model import LoadedModel, with_features
from shotpick.errors import DataError, RequestError
from shotpick.pool import Pool
from shotpick.prompts.messages import for_anthropic
from shotpick.runtime.aliases import renamed
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device, DeviceChoice, resolve_device
from shotpick.schema.examples import Example, Input
from shotpick.schema.request import Options, Request, make_request, make_requests
from shotpick.schema.selection import Demonstration, Explanation, Selection
from shotpick.selecting.loop import run_loop
from shotpick.selecting.policy import KnnPolicy
from shotpick.selecting.query_state import QueryState

_BATCH = 256


@renamed(keyer="model")
@dataclass(frozen=True, repr=False, eq=False)
class Selector:
    """Immutable and safe to share between threads.

    >>> Selector.load("bundles/support").select("My card never arrived").prompt
    """

    name: str
    manifest: Manifest
    device: Device
    model: LoadedModel
    pool: Pool
    pool_revision: int = 0

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: DeviceChoice = "auto",
        name: str | None = None,
    ) -> Self:
        """Check a bundle whole and load it. Needs no network.

        Args:
            path: The bundle's folder.
            device: `cuda` fails without a GPU; `auto` uses one if it can.
            name: What selections call it. Default: the folder's name.
        """
        bundle = Bundle(path)
        where = resolve_device(device)
        pool = bundle.pool(where)
        name = name or Path(os.path.abspath(path)).name
        return cls(name, bundle.manifest, where, bundle.model().open(where), pool)

    def __repr__(self) -> str:
        return f"<Selector {self.name!r} {self.manifest.version}, {len(self.pool)} examples>"

    def select(self, query: Input, **options: Unpack[Options]) -> Selection:
        """Demonstrations and a prompt for one query.

        Args:
            query: Text, or an object of named fields, like the pool's inputs.
            **options: Those of `POST /select`; `Request` describes each.
        """
        return self.run([make_request(query, options)])[0]

    def select_many(self, queries: Iterable[Input], **options: Unpack[Options]) -> list[Selection]:
        """The same answers as `select` for each query, computed in batches."""
        requests = make_requests(queries, options)
        batches = (requests[start : start + _BATCH] for start in range(0, len(requests), _BATCH))
        return [selection for batch in batches for selection in self.run(batch)]

    def edited(
        self,
        *,
        add: Iterable[Example] = (),
        remove: Iterable[str] = (),
        revision: int | None = None,
    ) -> Self:
        """A selector with a changed pool. This one stays as it is.

        Args:
            add: New examples. One with a known id replaces the old.
            remove: Ids to leave out.
            revision: Its `pool_revision`. Default: one more than this one's.
        """
        examples = list({example.id: example for example in add}.values())
        pool = self.pool.edited(self.model.segment(examples) if examples else None, remove)
        revision = self.pool_revision + 1 if revision is None else revision
        return replace(self, pool=pool, pool_revision=revision)

    def check(self, request: Request) -> None:
        """Raise `RequestError` unless the query has the shape of this pool's inputs."""
        if problem := self.model.template.misfit(request.query, request.image):
            raise RequestError("query" if problem[0] == "input" else "image", problem[1])

    def run(
        self, requests: Sequence[Request], seconds: dict[str, float] | None = None
    ) -> list[Selection]:
        """Answer one batch of requests, each with its own options.

        `seconds`, if given, receives the time that each stage took.
        """
        began = time.perf_counter()
        for request in requests:
            self.check(request)
        encoder, template = self.model.encoder, self.model.template
        texts = [template.embedded(r.query, r.image) for r in requests]
        try:
            queries, cut = encoder.embed(texts)
        except DataError as error:  # Damage past an image's header shows only now.
            raise RequestError("image", str(error)) from None
        encoded = time.perf_counter()
        policy = self.model.policy
        states = run_loop(
            policy,
            self.pool,
            with_features(policy, queries, texts),
            requests,
            self.manifest.max_shots,
        )
        looped = time.perf_counter()
        selections = [self._render(*parts) for parts in zip(requests, states, cut, strict=True)]
        for i, request in enumerate(requests):
            if request.explain:
                knn = self._render(request, self._nearest(request, queries[i : i + 1]), cut[i])
                selections[i].explanation = Explanation(steps=states[i].steps(), knn=knn)
        if seconds is not None:
            rendered = time.perf_counter()
            seconds.update(encode=encoded - began, loop=looped - encoded, render=rendered - looped)
        return selections

    def _nearest(self, request: Request, query: Floats) -> QueryState:
        knn, shots = KnnPolicy(query.shape[1]), self.manifest.max_shots
        return run_loop(knn, self.pool.by_input(), query, [request], shots)[0]

    def _render(self, request: Request, state: QueryState, truncated: bool) -> Selection:
        template = self.model.template
        examples = [self.pool.example(row) for row, _ in state.shown]
        parts = (examples, request.query, request.choices, request.context)
        prompt = system = messages = None
        if request.format == "text":
            prompt = template.prompt(*parts)
        else:
            messages = template.messages(*parts, request.image)
            if request.format == "anthropic":
                system, messages = for_anthropic(messages)
        return Selection(
            selector=self.name,
            version=self.manifest.version,
            pool_revision=self.pool_revision,
            stop_reason=str(state.stop_reason),
            demonstrations=[
                Demonstration(**vars(example), score=round(score, 4))
                for example, (_, score) in zip(examples, state.shown, strict=True)
            ],
            demo_tokens=state.tokens,
            truncated=truncated,
            pool_distance=None if state.distance is None else round(state.distance, 4),
            prompt=prompt,
            system=system,
            messages=messages,
        )
