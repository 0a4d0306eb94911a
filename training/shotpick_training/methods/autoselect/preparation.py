"""All of training that needs no LLM: embedding, the warm start, and tuning the encoder."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import safetensors.torch
import torch
from torch import Tensor

from shotpick.bundle import Bundle
from shotpick.bundle.fitting import fit_encoder
from shotpick.encoders import EncoderFiles, open_encoder
from shotpick.encoders.distil import as_table, distil, fast_source
from shotpick.progress import Progress
from shotpick.runtime.device import Device
from shotpick.schema.values import digest
from shotpick_training.data.rows import Embedded, Rows, embed
from shotpick_training.encoders.in_torch import TorchEncoder, fetch_or_export_encoder, stock_of
from shotpick_training.encoders.int8 import with_int8
from shotpick_training.errors import TrainingError
from shotpick_training.export import WEIGHTS
from shotpick_training.methods.autoselect.checkpoint import Checkpoint, bytes_as_tensor
from shotpick_training.methods.autoselect.policy import AutoSelectPolicy
from shotpick_training.methods.autoselect.tune_encoder import tune_encoder
from shotpick_training.methods.autoselect.warm_start import Teacher, warm_start
from shotpick_training.settings import TrainSettings


@dataclass(frozen=True)
class Vectors:
    stock: EncoderFiles
    """The encoder of the kNN that the policy must beat."""
    stock_vectors: Embedded
    encoder: EncoderFiles
    vectors: Embedded


@dataclass(frozen=True)
class Prepared(Vectors):
    policy: AutoSelectPolicy


def prepare(
    rows: Rows, kind: str, settings: TrainSettings, device: Device, progress: Progress
) -> Prepared:
    stock, encoder, weights = _starting_point(settings, rows, progress)
    if layers := settings.encoder_layers:  # Refuse a wrong number before anything is tuned.
        TorchEncoder(stock.spec).keep_layers(layers)

    def stage(name: str, make: Callable[[], Prepared], layers: int | None = None) -> Prepared:
        key = _key(rows, kind, settings, encoder, weights, layers)
        checkpoint = Checkpoint(settings.cache_dir, key)
        if settings.resume and (saved := checkpoint.load()):
            progress.note(f"Resuming after {name}")
            return _restored(saved, stock, rows, settings, layers)
        checkpoint.save(_tensors(prepared := make()))
        return prepared

    steps = _Steps(rows, kind, settings, device, progress, weights)
    full = partial(stage, "the warm start", lambda: steps.first(stock, encoder))
    return _fast_only(
        stage("distilling", lambda: steps.distilled(full()), layers) if layers else full()
    )


@dataclass(frozen=True)
class _Steps:
    rows: Rows
    kind: str
    settings: TrainSettings
    device: Device
    progress: Progress
    weights: bytes
    """Of a policy to start from, if any."""

    def first(self, stock: EncoderFiles, encoder: EncoderFiles) -> Prepared:
        stock_vectors = self._embedded(stock)
        if fast := fast_source(self.settings.encoder) is not None:
            encoder = distil(stock, self.device, self.progress)
        vectors = stock_vectors if encoder is stock else self._embedded(encoder)
        start, agreement = self._warmed(Vectors(stock, stock_vectors, encoder, vectors))
        if not (self.settings.tune_encoder or fast):
            return start
        tuned, tuned_agreement = self._tuned(start, encoder)
        if tuned_agreement < agreement:
            self.progress.note(
                "Tuning did not help on practice rows; keeping the encoder as it was"
            )
        return tuned if tuned_agreement >= agreement else start

    def distilled(self, full: Prepared) -> Prepared:
        torch.manual_seed(self.settings.seed)  # The same from here on, resumed or not.
        return self._tuned(full, full.stock, self.settings.encoder_layers)[0]

    def _tuned(
        self, start: Prepared, encoder: EncoderFiles, layers: int | None = None
    ) -> tuple[Prepared, float]:
        rows, settings, progress = self.rows, self.settings, self.progress
        teacher = Teacher(rows, start.stock_vectors.inputs)
        tuned = tune_encoder(
            encoder, start.policy.aim, rows, start.vectors, teacher, settings, progress, layers
        )
        tuned = with_int8(tuned, rows, settings, progress)
        return self._warmed(Vectors(start.stock, start.stock_vectors, tuned, self._embedded(tuned)))

    def _warmed(self, given: Vectors) -> tuple[Prepared, float]:
        rows, vectors = self.rows, given.vectors
        policy = AutoSelectPolicy(vectors.inputs.shape[1], self.settings.max_shots).to(rows.device)
        if self.weights:
            policy.inherit(safetensors.torch.load(self.weights))
        else:
            policy.aim.start_as_knn(vectors.inputs[rows.pool], vectors.outputs[rows.pool])
        policy.aim.scale_features(rows.features[rows.pool], numeric=self.kind == "number")
        teacher, steps = Teacher(rows, given.stock_vectors.inputs), self.settings.warm_steps
        agreement = warm_start(policy.aim, rows, vectors, teacher, steps, self.progress)
        self.progress.note(f"Warm start: output agreement {agreement:.3f} on practice rows")
        return Prepared(**vars(given), policy=policy.eval()), agreement

    def _embedded(self, files: EncoderFiles) -> Embedded:
        return embed(self.rows, open_encoder(files, self.device), self.progress)


def prepare_vectors(
    rows: Rows, kind: str, settings: TrainSettings, device: Device, progress: Progress
) -> Vectors:
    """For the composing policy, which has use for the aim only if that tunes the encoder."""
    if settings.tune_encoder or fast_source(settings.encoder):
        return prepare(rows, kind, settings, device, progress)
    stock, encoder, _ = _starting_point(settings, rows, progress)

    def embedded(files: EncoderFiles) -> Embedded:
        return embed(rows, open_encoder(files, device), progress, with_outputs=False)

    vectors = embedded(encoder)
    stock = encoder if encoder.spec.kind == "table" else stock
    return Vectors(stock, vectors if stock is encoder else embedded(stock), encoder, vectors)


def _fast_only(prepared: Prepared) -> Prepared:
    """A user who asks for a quick encoder must get it, even if kNN wins validation."""
    if prepared.encoder.spec.kind != "table" and not prepared.encoder.spec.layers:
        return prepared
    return replace(prepared, stock=prepared.encoder, stock_vectors=prepared.vectors)


def _starting_point(
    settings: TrainSettings, rows: Rows, progress: Progress
) -> tuple[EncoderFiles, EncoderFiles, bytes]:
    """The stock encoder, the encoder to start from, and any policy weights to start from."""
    images = rows.template.images
    if images and settings.tune_encoder:
        raise TrainingError("--tune-encoder tunes encoders of text, and the examples have images")
    if settings.init_from is None:
        name = fast_source(settings.encoder, images) or settings.encoder
        stock = fetch_or_export_encoder(name, images).prompted(settings.encoder_prompt)
        stock = fit_encoder(stock, rows.template, rows.examples)
        if not fast_source(settings.encoder):
            stock = with_int8(stock, rows, settings, progress)
        return stock, stock, b""
    model = Bundle(settings.init_from).model()
    if WEIGHTS not in model.policy_files:
        method = model.policy.method if model.policy else "kNN"
        raise TrainingError(
            f"--init-from needs a trained default policy, and {settings.init_from} is {method}"
        )
    if model.template.images != images:
        raise TrainingError("--init-from cannot carry a policy between text and images")
    spec = model.encoder.spec
    stock = stock_of(spec) if spec.tuned else model.encoder
    return stock, model.encoder, model.policy_files[WEIGHTS]


def _key(
    rows: Rows,
    kind: str,
    settings: TrainSettings,
    encoder: EncoderFiles,
    weights: bytes,
    layers: int | None,
) -> str:
    data = [[rows.template.embedded_example(e), e.input, e.output] for e in rows.examples]
    recipe: list[object] = [
        settings.seed,
        settings.max_shots,
        settings.warm_steps,
        settings.tune_encoder,
    ]
    recipe += [settings.tune_epochs, *settings.tune_steps, rows.size]
    recipe += [True] if fast_source(settings.encoder) else []
    recipe += filter(None, [encoder.spec.prefix, encoder.spec.windows - 1])
    recipe += [settings.precision] if settings.precision != "auto" else []
    recipe += [f"{layers} layers"] if layers else []
    start = hashlib.sha256(encoder.weights + weights).hexdigest()
    return digest([data, kind, recipe, start]).hex()


def _tensors(prepared: Prepared) -> dict[str, Tensor]:
    tensors = {f"policy.{name}": value for name, value in prepared.policy.state_dict().items()}
    tensors["stock"] = torch.stack([prepared.stock_vectors.inputs, prepared.stock_vectors.outputs])
    if prepared.encoder is not prepared.stock:
        tensors["tuned"] = torch.stack([prepared.vectors.inputs, prepared.vectors.outputs])
        name = "table" if prepared.encoder.spec.kind == "table" else "graph"
        tensors[name] = bytes_as_tensor(prepared.encoder.weights)
        if prepared.encoder.int8:
            tensors["int8"] = bytes_as_tensor(prepared.encoder.int8)
    return tensors


def _restored(
    saved: dict[str, Tensor],
    stock: EncoderFiles,
    rows: Rows,
    settings: TrainSettings,
    layers: int | None,
) -> Prepared:
    encoder = stock
    vectors = stock_vectors = Embedded(*saved.pop("stock").to(rows.device))
    if "tuned" in saved:
        vectors = Embedded(*saved.pop("tuned").to(rows.device))
        spec = (
            as_table(stock.spec)
            if "table" in saved
            else replace(stock.spec, tuned=True, external=(), layers=layers)
        )
        weights = saved.pop("table" if "table" in saved else "graph").numpy().tobytes()
        int8 = saved.pop("int8").numpy().tobytes() if "int8" in saved else b""
        encoder = replace(stock, spec=spec, weights=weights, data=(), int8=int8)
    policy = AutoSelectPolicy(vectors.inputs.shape[1], settings.max_shots)
    policy.load_state_dict({name.removeprefix("policy."): value for name, value in saved.items()})
    return Prepared(stock, stock_vectors, encoder, vectors, policy.to(rows.device).eval())
