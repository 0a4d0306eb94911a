"""`Selector`: a loaded bundle that answers queries."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, Unpack

from shotpick.arrays import Floats
from shotpick.bundle import Bundle, Manifest
from shotpick.device import Device, DeviceChoice, resolve_device
from shotpick.episode import Episode
from shotpick.errors import DataError, RequestError
from shotpick.examples import Example, Input
from shotpick.keying import Keyer
from shotpick.loop import run_loop
from shotpick.messages import for_anthropic
from shotpick.policy import KnnPolicy
from shotpick.pool import Pool
from shotpick.request import Options, Request, make_request, make_requests
from shotpick.selection import Demonstration, Explanation, Selection

_BATCH = 256


@dataclass(frozen=True, repr=False, eq=False)
class Selector:
    """Immutable and safe to share between threads.

    >>> Selector.load("bundles/support").select("My card never arrived").prompt
    """

    name: str
    manifest: Manifest
    device: Device
    keyer: Keyer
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
        """Check the bundle at `path` whole and load it. Needs no network."""
        bundle = Bundle(path)
        where = resolve_device(device)
        pool = bundle.pool(where)
        name = name or Path(os.path.abspath(path)).name
        return cls(name, bundle.manifest, where, bundle.model().open(where), pool)

    def __repr__(self) -> str:
        return f"<Selector {self.name!r} {self.manifest.version}, {len(self.pool)} examples>"

    def select(self, query: Input, **options: Unpack[Options]) -> Selection:
        """Demonstrations and a prompt for one query. The options are those of `POST /select`."""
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
        """A selector without the ids in `remove` and with `add` upserted. This one is unchanged."""
        examples = list({example.id: example for example in add}.values())
        pool = self.pool.edited(self.keyer.segment(examples) if examples else None, remove)
        revision = self.pool_revision + 1 if revision is None else revision
        return replace(self, pool=pool, pool_revision=revision)

    def check(self, request: Request) -> None:
        """Raise `RequestError` unless the query has the shape of this pool's inputs."""
        if problem := self.keyer.template.misfit(request.query, request.image):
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
        encoder, template = self.keyer.encoder, self.keyer.template
        try:
            queries, cut = encoder.embed([template.embedded(r.query, r.image) for r in requests])
        except DataError as error:  # Damage past an image's header shows only now.
            raise RequestError("image", str(error)) from None
        encoded = time.perf_counter()
        episodes = run_loop(
            self.keyer.policy, self.pool, queries, requests, self.manifest.max_shots
        )
        looped = time.perf_counter()
        selections = [self._render(*parts) for parts in zip(requests, episodes, cut, strict=True)]
        for i, request in enumerate(requests):
            if request.explain:
                knn = self._render(request, self._nearest(request, queries[i : i + 1]), cut[i])
                selections[i].explanation = Explanation(steps=episodes[i].steps(), knn=knn)
        if seconds is not None:
            rendered = time.perf_counter()
            seconds.update(encode=encoded - began, loop=looped - encoded, render=rendered - looped)
        return selections

    def _nearest(self, request: Request, query: Floats) -> Episode:
        knn, shots = KnnPolicy(query.shape[1]), self.manifest.max_shots
        return run_loop(knn, self.pool.by_input(), query, [request], shots)[0]

    def _render(self, request: Request, episode: Episode, truncated: bool) -> Selection:
        template = self.keyer.template
        examples = [self.pool.example(row) for row, _ in episode.shown]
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
            stop_reason=str(episode.stop_reason),
            demonstrations=[
                Demonstration(**vars(example), score=round(score, 4))
                for example, (_, score) in zip(examples, episode.shown, strict=True)
            ],
            demo_tokens=episode.tokens,
            truncated=truncated,
            pool_distance=None if episode.distance is None else round(episode.distance, 4),
            prompt=prompt,
            system=system,
            messages=messages,
        )
