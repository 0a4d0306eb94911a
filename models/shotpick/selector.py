"""`Selector`: a loaded bundle that answers queries."""

import logging
import os
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from shotpick.bundle import Bundle, Manifest, write_bundle
from shotpick.bundle.build import build_index
from shotpick.bundle.fitting import as_template, columns_for
from shotpick.bundle.model import LoadedModel
from shotpick.encoders import DEFAULT_ENCODER, Encoder
from shotpick.errors import BundleError, DataError, RequestError, expect
from shotpick.pool import Pool, Segment
from shotpick.pool.approximate import ROWS_PER_LIST
from shotpick.pool.replacing import describe_other_answers, other_answers, rivals_of
from shotpick.prompts.formats import formatted
from shotpick.prompts.messages import image_of
from shotpick.prompts.template import Template
from shotpick.reading import Columns, ExampleSource, as_examples
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device, DeviceChoice, resolve_device
from shotpick.schema.conversation import last_user_turn
from shotpick.schema.examples import Example
from shotpick.schema.images import as_base64
from shotpick.schema.request import Options, Query, Request, make_request, make_requests
from shotpick.schema.selection import Demonstration, Explanation, Selection
from shotpick.selecting.loop import run_loop
from shotpick.selecting.policy import KnnPolicy
from shotpick.selecting.query_state import QueryState
from shotpick.selecting.topic import earlier_questions, topic_of
from shotpick.selecting.unrolled import UnrolledLoop
from shotpick.selecting.warnings import request_warnings
from shotpick.steps.guide import Guidance, Guide

logger = logging.getLogger("shotpick")

_BATCH = 256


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
    bundle: Bundle | None = None
    """Where its model's files lie, for `save`."""

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: DeviceChoice = "auto",
        name: str | None = None,
        encoders: MutableMapping[object, Encoder] | None = None,
    ) -> Self:
        """Check a bundle whole and load it. Needs no network.

        Args:
            path: The bundle's folder.
            device: `cuda` fails without a GPU; `auto` uses one if it can.
            name: What selections call it. Default: the folder's name.
            encoders: Give several loads one mapping, and equal encoders are opened only once.
        """
        expect("path", path, str | os.PathLike)
        bundle = Bundle(path)
        where = resolve_device(device)
        pool = bundle.pool(where)
        name = name or Path(os.path.abspath(path)).name
        manifest, encoders = bundle.manifest, {} if encoders is None else encoders
        same = (manifest.encoder, where, *map(manifest.files.get, manifest.encoder_files))
        shared = encoders.get(same)
        model = bundle.model(with_encoder=shared is None).open(where, shared)
        encoders[same] = model.encoder
        return cls(name, manifest, where, model, pool, bundle=bundle)

    @classmethod
    def from_examples(
        cls,
        rows: ExampleSource = (),
        *,
        template: Template | str | None = None,
        instruction: str = "",
        tools: Iterable[dict[str, Any]] = (),
        columns: Columns | None = None,
        encoder: str = DEFAULT_ENCODER,
        max_shots: int = 4,
        pinned: int = 0,
        device: DeviceChoice = "auto",
        name: str = "examples",
        encoder_prompt: str | None = None,
    ) -> Self:
        """Build a nearest-neighbour selector. With no rows it is empty, and grows by `edited`.

        Args:
            rows: Dicts, `Example`s, a pandas frame, a Hugging Face data set or a file's path.
            template: How an example is written.
            instruction: Text that opens every prompt.
            tools: OpenAI function schemas, if outputs call them.
            columns: Which columns to read, where they do not have usual names.
            encoder: A sentence encoder's hub name or folder, or `fast`.
            max_shots: How many examples a request gets unless it says otherwise.
            pinned: How many examples open every prompt.
            device: `cuda` fails without a GPU; `auto` uses one if it can.
            name: What selections call it.
            encoder_prompt: Put before every text that is embedded. Default: the model's own.
        """
        expect("encoder", encoder, str | os.PathLike)
        expect("max_shots and pinned", max_shots, int, pinned)
        layout = as_template(template, instruction, tools)
        build = partial(
            build_index,
            rows,
            template=layout,
            encoder=str(encoder),
            max_shots=max_shots,
            device=device,
            pinned=pinned,
            columns=columns_for(layout, columns),
            may_be_empty=True,
            encoder_prompt=encoder_prompt,
        )
        return cls._temporary(build, device, name)

    @classmethod
    def _temporary(cls, write: Callable[[Path], object], device: DeviceChoice, name: str) -> Self:
        """Load from a folder that lasts as long as any selector that is made from it."""
        folder = tempfile.TemporaryDirectory(prefix="shotpick-")
        write(path := Path(folder.name, "bundle"))
        selector = cls.load(path, device=device, name=name)
        weakref.finalize(selector.bundle, folder.cleanup)
        return selector

    def save(self, path: str | os.PathLike[str], *, redacting: bool = False) -> Manifest:
        """Write a bundle with the pool as it now is, for `load` or `shotpick serve`.

        Args:
            path: The folder to write.
            redacting: Overwrite the version that was loaded from `path`. It keeps its name, and
                no copy of its old examples is kept.
        """
        expect("path", path, str | os.PathLike)
        if self.bundle is None:
            raise BundleError("this selector was not loaded from a bundle, so it cannot be saved")
        manifest = self.manifest
        model = replace(self.bundle.model(), template=self.model.template, known=self._embedded)
        return write_bundle(
            Path(path),
            model,
            self.pool,
            max_shots=manifest.max_shots,
            training=manifest.training,
            origin=manifest.origin,
            index=manifest.index.kind if len(self.pool) >= ROWS_PER_LIST else "flat",
            device=self.device,
            pinned=manifest.pinned,
            may_be_empty=True,
            redacts=manifest.version if redacting else None,
        )

    def _embedded(self, example: Example) -> Floats | None:
        """Look up the vector of an example that is in the pool."""
        rows = self.pool.rows_of([example.id])
        return self.pool.vectors(rows)[0] if len(rows) else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the selector with its whole bundle."""
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "bundle"))
            return _unpickled, (
                {file.name: file.read_bytes() for file in path.iterdir()},
                self.name,
            )

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Selector {self.name!r} {self.manifest.version}, {len(self.pool)} examples>"

    def select(self, query: Query = None, **options: Unpack[Options]) -> Selection:
        """Demonstrations and a prompt for one query.

        Args:
            query: Text, or an object of named fields, like the pool's inputs; or chat messages.
            **options: Those of `POST /select`; `Request` describes each.
        """
        return self.run([make_request(query, options)])[0]

    def select_many(self, queries: Iterable[Query], **options: Unpack[Options]) -> list[Selection]:
        """Answer each query as `select` does, computed in batches."""
        requests = make_requests(queries, options)
        batches = (requests[start : start + _BATCH] for start in range(0, len(requests), _BATCH))
        return [selection for batch in batches for selection in self.run(batch)]

    def edited(
        self,
        *,
        add: ExampleSource = (),
        remove: str | Iterable[str] = (),
        revision: int | None = None,
        replace_answers: bool = False,
    ) -> Self:
        """Return a selector with a changed pool. This one stays as it is.

        Args:
            add: Examples or dicts. One with a known id replaces the old.
            remove: An id, or several.
            revision: Its `pool_revision`. Default: one more than this one's.
            replace_answers: Remove other answers to the added questions, within the scope of
                the added examples' metadata. Any that stay are named in a warning.
        """
        added = as_examples(
            [add] if isinstance(add, Example) else add, columns_for(self.model.template)
        )
        examples, removed = list({example.id: example for example in added}.values()), _ids(remove)
        if replace_answers:
            rivals = rivals_of(self.pool, examples, removed)
            examples, removed = [*rivals.narrowed, *examples], [*removed, *rivals.ids]
            if rivals.kept:
                logger.warning("%s, whose metadata differs", describe_other_answers(rivals.kept))
        elif others := other_answers(self.pool, examples, removed):
            logger.warning(
                "%s; pass replace_answers=True to replace", describe_other_answers(others)
            )
        return self.with_rows(self.model.segment(examples) if examples else None, removed, revision)

    def with_rows(
        self, add: Segment | None, remove: Iterable[str], revision: int | None = None
    ) -> Self:
        """Do as `edited` does, for examples that have their keys already."""
        model, manifest = self.model, self.manifest
        if add and model.template.fields is None:  # The first example of an empty selector.
            model = replace(model, template=model.template.fitted(add.examples[0]))
            manifest = manifest.model_copy(update={"template": model.template})
        revision = self.pool_revision + 1 if revision is None else revision
        pool = self.pool.edited(add, remove)
        return replace(self, model=model, manifest=manifest, pool=pool, pool_revision=revision)

    def check(self, request: Request) -> None:
        """Raise `RequestError` unless the query has the shape of this pool's inputs."""
        if problem := self.model.template.misfit(request.query, self._image(request)):
            field = (
                "messages" if request.messages else "query" if problem[0] == "input" else "image"
            )
            raise RequestError(field, problem[1])
        if request.placement == "note" and self.model.template.images:
            raise RequestError("placement", "cannot be note, since a note shows no images")

    def run(
        self,
        requests: Sequence[Request],
        seconds: dict[str, float] | None = None,
        claims: Sequence[Callable[[int], None]] = (),
    ) -> list[Selection]:
        """Answer one batch of requests, each with its own options.

        Args:
            requests: Validated requests.
            seconds: Receives the time that each stage took.
            claims: One for each request. Before its answer is built, it is called with the least
                number of bytes that the answer will take, and may refuse by raising.
        """
        began = time.perf_counter()
        for request in requests:
            self.check(request)
        texts, queries, cut = self._embed(requests)
        encoded = time.perf_counter()
        policy, shots = self.model.policy, self.manifest.max_shots
        featured = policy.features.of_queries(queries, texts)
        guided = [*map(self._guide.guidance, requests, queries)]
        steerings = [guidance.steering for guidance in guided]
        states = run_loop(
            policy, self.pool, featured, requests, shots, self._pinned, self._unrolled, steerings
        )
        looped = time.perf_counter()
        selections = []
        for i, (request, state) in enumerate(zip(requests, states, strict=True)):
            both = [state]
            if request.explain:
                both.append(self._nearest(request, queries[i : i + 1], guided[i]))
            if claims:  # An example stands in `demonstrations`, and again in the prompt.
                rows = [row for s in both for row in [*s.pinned, *(row for row, _ in s.picks)]]
                claims[i](2 * sum(map(self.pool.size_of, rows)))
            selection, *knn = (self._render(request, one, cut[i], guided[i]) for one in both)
            if knn:
                selection.explanation = Explanation(steps=state.steps(), knn=knn[0])
            selections.append(selection)
        if seconds is not None:
            rendered = time.perf_counter()
            seconds.update(encode=encoded - began, loop=looped - encoded, render=rendered - looped)
        return selections

    def _embed(self, requests: Sequence[Request]) -> tuple[list[str], Floats, list[bool]]:
        """Embed what each request is about. Return its text, its vector, and whether it was cut."""
        encoder, template = self.model.encoder, self.model.template
        texts = [template.embedded(r.query, self._image(r)) for r in requests]
        try:
            vectors, cut = encoder.embed(texts)
        except DataError as error:  # Damage past an image's header shows only now.
            raise RequestError("image", str(error)) from None
        for i, request in enumerate(requests):
            if (
                request.messages
                and not template.images
                and (before := earlier_questions(request.earlier))
            ):
                before = [template.embedded(text) for text in before]
                turns = np.vstack([encoder.encode(before), vectors[i]])
                texts[i], vectors[i] = topic_of(self.pool, [*before, texts[i]], turns)
        return texts, vectors, cut

    def _image(self, request: Request) -> str | None:
        if request.image or not (request.messages and self.model.template.images):
            return request.image
        found = image_of(request.turns[last_user_turn(request.turns) or 0])
        try:
            return as_base64(found[1]) if found else None
        except DataError as error:
            raise RequestError("messages", f"has an image that {error}") from None

    @cached_property
    def as_knn(self) -> "Selector":
        """Nearest neighbours on the same pool and encoder. It cannot be edited or saved."""
        model = replace(self.model, policy=KnnPolicy(self.model.encoder.dimension), actions=None)
        manifest = self.manifest.model_copy(update={"version": "knn"})
        return replace(self, manifest=manifest, model=model, pool=self.pool.by_input(), bundle=None)

    @cached_property
    def _pinned(self) -> list[int]:
        return [int(row) for name in self.manifest.pinned for row in self.pool.rows_of([name])]

    @cached_property
    def _unrolled(self) -> UnrolledLoop | None:
        return UnrolledLoop.of(self.model.policy, self.pool)

    @cached_property
    def _guide(self) -> Guide:
        return Guide(self.model, self.pool)

    def _nearest(self, request: Request, query: Floats, guidance: Guidance) -> QueryState:
        knn, shots = self.as_knn, self.manifest.max_shots
        steering = guidance.steering and replace(guidance.steering, plan=[], ends_with_plan=False)
        policy, pinned = knn.model.policy, self._pinned
        return run_loop(policy, knn.pool, query, [request], shots, pinned, None, [steering])[0]

    def _render(
        self, request: Request, state: QueryState, truncated: bool, guidance: Guidance
    ) -> Selection:
        template = self.model.template
        pinned = [template.shown(self.pool.example(row)) for row in state.pinned]
        picked = [template.shown(self.pool.example(row)) for row, _ in state.shown]
        shown = [Demonstration(**vars(example), score=0, pinned=True) for example in pinned]
        shown += [
            Demonstration(**vars(example), score=round(score, 4))
            for example, (_, score) in zip(picked, state.shown, strict=True)
        ]
        return Selection(
            selector=self.name,
            version=self.manifest.version,
            pool_revision=self.pool_revision,
            stop_reason=str(state.stop_reason),
            demonstrations=shown,
            demo_tokens=state.tokens,
            truncated=truncated,
            pool_distance=None if state.distance is None else round(state.distance, 4),
            warnings=request_warnings(
                request, self.pool, picked=bool(picked), pinned=bool(self.manifest.pinned)
            )
            or None,
            tools_left_out=guidance.tools_left_out or None,
            **formatted(template, request, pinned, picked, guidance.tools),
        )


def _ids(given: str | Iterable[str]) -> list[str]:
    ids = (
        [given] if isinstance(given, str | int) or not isinstance(given, Iterable) else list(given)
    )
    for one in ids:
        expect("an id to remove", one, str | int)
    return [str(one) for one in ids]


def _unpickled(files: dict[str, bytes], name: str) -> Selector:
    def write(folder: Path) -> None:
        folder.mkdir()
        for file, content in files.items():
            (folder / file).write_bytes(content)

    return Selector._temporary(write, "auto", name)
