"""`Selector`: a loaded bundle that answers queries."""

import os
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from shotpick.bundle import Bundle, Manifest, write_bundle
from shotpick.bundle.build import build_index
from shotpick.bundle.fitting import as_template, columns_for
from shotpick.bundle.manifest import INT8
from shotpick.choosing.chooser import Chooser, Toolset
from shotpick.choosing.queries import EmbeddedQuery, check_query, understood
from shotpick.choosing.sources import Choice
from shotpick.choosing.warnings import request_warnings
from shotpick.encoders import DEFAULT_ENCODER, Encoder, open_encoder
from shotpick.errors import BundleError, expect
from shotpick.model import LoadedModel
from shotpick.pool import Pool, Segment
from shotpick.pool.approximate import ROWS_PER_LIST
from shotpick.pool.editing import planned_edit
from shotpick.pool.segment import OUTPUT
from shotpick.predicting.predictor import Predictor
from shotpick.privacy.harmless import Harmless
from shotpick.privacy.masking import said_by
from shotpick.prompts.formats import formatted, tools_for
from shotpick.prompts.template import Template
from shotpick.reading import Columns, ExampleSource, as_examples
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device, DeviceChoice, resolve_device
from shotpick.schema.examples import Example
from shotpick.schema.request import Options, Query, Request, make_request, make_requests
from shotpick.schema.selection import Explanation, Prediction, Selection

_BATCH, _DECLARED_ANSWERS = 256, 2000


@dataclass(frozen=True, repr=False, eq=False)
class Selector:
    """A loaded bundle that selects examples. It never changes, and threads may share it.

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
        name = name or Path(os.path.abspath(path)).name
        manifest, encoders = bundle.manifest, {} if encoders is None else encoders
        unnamed = replace(manifest.encoder, source="")  # The checksums say which encoder it is.
        same = (unnamed, where, *map(manifest.files.get, manifest.encoder_files))
        shared = encoders.get(same)
        files = bundle.model(with_encoder=shared is None)
        encoders[same] = encoder = shared or open_encoder(files.encoder, where, serving=True)
        model = files.open(where, encoder)
        del files  # The encoder's graphs are large.
        # A GPU does not run the int8 graph that made the bundle's keys.
        pool = bundle.pool(where, model if where == "cuda" and INT8 in manifest.files else None)
        selector = cls(name, manifest, where, model, pool, bundle=bundle)
        if where == "cuda":  # Fail now, and not at the first request.
            selector.run([Request.about(example) for example in islice(pool, 1)])
        return selector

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
        labels: Iterable[str] = (),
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
            labels: Every label there is, where the rows are too few to show them all.
        """
        expect("encoder", encoder, str | os.PathLike)
        expect("max_shots and pinned", max_shots, int, pinned)
        layout = as_template(template, instruction, tools, labels)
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

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        redacting: bool = False,
        files: Mapping[str, bytes] | None = None,
    ) -> Manifest:
        """Write a bundle with the pool as it now is, for `load` or `shotpick serve`.

        Args:
            path: The folder to write.
            redacting: Overwrite the version that was loaded from `path`. It keeps its name, and
                no copy of its old examples is kept.
            files: More files for the bundle to hold, by their names.
        """
        expect("path", path, str | os.PathLike)
        if self.bundle is None:
            raise BundleError("this selector was not loaded from a bundle, so it cannot be saved")
        manifest = self.manifest
        known = self._embedded if self.device == "cpu" else None
        model = replace(self.bundle.model(), template=self.model.template, known=known)
        model = replace(model, policy_files={**model.policy_files, **(files or {})})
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
            learned=manifest.learned,
            redacts=manifest.version if redacting else None,
        )

    @property
    def key_maker(self) -> str:
        """A name that two selectors share if their keys can be mixed."""
        return self.manifest.version + ("" if self.device == "cpu" else f" {self.device}")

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
        """Select demonstrations for one query, and build its prompt.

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
        examples, removed = planned_edit(self.pool, added, remove, replace_answers=replace_answers)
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
        check_query(self.model.template, request)

    def run(
        self,
        requests: Sequence[Request],
        seconds: dict[str, float] | None = None,
        claims: Sequence[Callable[[int], None]] = (),
    ) -> list[Selection]:
        """Answer one batch of requests: understand each, pick, predict, and place the examples.

        Args:
            requests: Validated requests.
            seconds: Receives the time that each stage took.
            claims: One for each request. Before its answer is built, it is called with the least
                number of bytes that the answer will take, and may refuse by raising.
        """
        began = time.perf_counter()
        for request in requests:
            self.check(request)
        queries = understood(self.model, requests)
        encoded = time.perf_counter()
        tools = [*map(self.chooser.tools, requests, queries)]
        choices = self.chooser.choose(requests, queries, tools)
        predictions = self._predict(requests, queries, tools, choices)
        looped, selections = time.perf_counter(), []
        for i, (request, choice) in enumerate(zip(requests, choices, strict=True)):
            both = [choice]
            if request.explain:
                both += self.as_knn.chooser.choose([request], [queries[i]], [tools[i]])
            if claims:  # An example stands in `demonstrations`, and again in the prompt.
                claims[i](2 * sum(one.source.pool.size_of(row) for one in both for row in one.rows))
            place = partial(self._placed, request, tools[i], cut=queries[i].cut)
            selection = place(choice)
            selection.prediction = predictions[i]
            if request.explain:
                selection.explanation = Explanation(steps=choice.steps(), knn=place(both[1]))
            selections.append(selection)
        if seconds is not None:
            rendered = time.perf_counter()
            seconds.update(encode=encoded - began, loop=looped - encoded, render=rendered - looped)
        return selections

    def recall(self, request: Request) -> Selection:
        """Answer with only what a conversation's turns got before, if selection has failed."""
        return self._placed(request, Toolset([]), self.chooser.recall(request))

    @cached_property
    def as_knn(self) -> "Selector":
        """Nearest neighbours on the same pool and encoder. It cannot be edited or saved."""
        manifest = self.manifest.model_copy(update={"version": "knn", "calibration": None})
        model, pool = self.model.as_knn(), self.pool.by_input()
        return replace(self, manifest=manifest, model=model, pool=pool, bundle=None)

    @cached_property
    def answers(self) -> list[Any]:
        """The pool's different outputs, up to 2,000 of them."""
        rows = np.flatnonzero(self.pool.alive)
        firsts = rows[np.unique(self.pool.facts[OUTPUT, rows], return_index=True)[1]]
        return [self.pool.example(row).output for row in firsts[:_DECLARED_ANSWERS].tolist()]

    @cached_property
    def harmless(self) -> Harmless:
        """The words that this pool's recorded traffic may keep: those of its tools and answers."""
        template, said = self.model.template, (s for one in self.answers for s in said_by(one))
        declared = Harmless(template.keep).declare_schema(template.tools)
        return declared.declare([*template.labels, *said])

    @cached_property
    def chooser(self) -> Chooser:
        return Chooser(self.model, self.pool, self.manifest.max_shots, self.manifest.pinned)

    @cached_property
    def _predictor(self) -> Predictor | None:
        """What predicts answers, or None if this bundle cannot."""
        calibration, model = self.manifest.calibration, self.model
        if not calibration or (model.template.is_agent and not model.actions):
            return None
        return Predictor(calibration, self.chooser)

    def _predict(
        self,
        requests: Sequence[Request],
        queries: Sequence[EmbeddedQuery],
        tools: Sequence[Toolset],
        choices: Sequence[Choice],
    ) -> Sequence[Prediction | None]:
        if not self._predictor:
            return [None] * len(requests)
        return self._predictor.predict(requests, queries, tools, [one.belief for one in choices])

    def _placed(
        self, request: Request, tools: Toolset, choice: Choice, *, cut: bool = False
    ) -> Selection:
        """Write a choice as a selection, with its examples placed in the request's prompt."""
        (shown, text), manifest = choice.demonstrations(request.context), self.manifest
        picked, whole = any(not one.pinned for one in shown), request.needs_prompt()
        prompt = formatted(self.model.template, request, shown, text) if whole else {}
        warnings = request_warnings(
            request, self.pool, self.model.template, picked=picked, pinned=bool(manifest.pinned)
        )
        return Selection(
            selector=self.name,
            version=manifest.version,
            pool_revision=self.pool_revision,
            stop_reason=choice.stop_reason,
            demonstrations=shown,
            demo_tokens=choice.tokens,
            truncated=cut,
            pool_distance=None if choice.distance is None else round(choice.distance, 4),
            warnings=warnings or None,
            tools=tools_for(request, tools.tools) if whole or tools.left_out else None,
            tools_left_out=tools.left_out or None,
            **prompt,
        )


def _unpickled(files: dict[str, bytes], name: str) -> Selector:
    def write(folder: Path) -> None:
        folder.mkdir()
        for file, content in files.items():
            (folder / file).write_bytes(content)

    return Selector._temporary(write, "auto", name)
