"""All of training that needs no LLM: embedding, the warm start, and tuning the encoder."""

import hashlib
from dataclasses import dataclass, replace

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
from shotpick_training.encoders.in_torch import fetch_or_export_encoder, stock_of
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
    stock, encoder, weights = _starting_point(settings, rows)
    checkpoint = Checkpoint(settings.cache_dir, _key(rows, kind, settings, encoder, weights))
    if settings.resume and (saved := checkpoint.load()):
        progress.note("Resuming after the warm start")
        return _fast_only(_restored(saved, stock, rows, settings))

    vectors = stock_vectors = embed(rows, open_encoder(stock, device), progress)
    teacher = Teacher(rows, stock_vectors.inputs)

    def warmed(vectors: Embedded) -> tuple[AutoSelectPolicy, float]:
        policy = AutoSelectPolicy(vectors.inputs.shape[1], settings.max_shots).to(rows.device)
        if weights:
            policy.inherit(safetensors.torch.load(weights))
        else:
            policy.aim.start_as_knn(vectors.inputs[rows.pool], vectors.outputs[rows.pool])
        policy.aim.scale_features(rows.features[rows.pool], numeric=kind == "number")
        agreement = warm_start(policy.aim, rows, vectors, teacher, settings.warm_steps, progress)
        progress.note(f"Warm start: output agreement {agreement:.3f} on practice rows")
        return policy.eval(), agreement

    fast = fast_source(settings.encoder) is not None
    if fast:
        encoder = distil(stock, device, progress)
    if encoder is not stock:
        vectors = embed(rows, open_encoder(encoder, device), progress)
    policy, agreement = warmed(vectors)
    if settings.tune_encoder or fast:
        tuned = tune_encoder(encoder, policy.aim, rows, vectors, teacher, settings, progress)
        tuned_vectors = embed(rows, open_encoder(tuned, device), progress)
        tuned_policy, tuned_agreement = warmed(tuned_vectors)
        if tuned_agreement >= agreement:
            encoder, vectors, policy = tuned, tuned_vectors, tuned_policy
        else:
            progress.note("Tuning did not help on practice rows; keeping the encoder as it was")
    prepared = Prepared(stock, stock_vectors, encoder, vectors, policy)
    checkpoint.save(_tensors(prepared))
    return _fast_only(prepared)


def prepare_vectors(
    rows: Rows, kind: str, settings: TrainSettings, device: Device, progress: Progress
) -> Vectors:
    """For the composing policy, which has use for the aim only if that tunes the encoder."""
    if settings.tune_encoder or fast_source(settings.encoder):
        return prepare(rows, kind, settings, device, progress)
    stock, encoder, _ = _starting_point(settings, rows)

    def embedded(files: EncoderFiles) -> Embedded:
        return embed(rows, open_encoder(files, device), progress, with_outputs=False)

    vectors = embedded(encoder)
    stock = encoder if encoder.spec.kind == "table" else stock
    return Vectors(stock, vectors if stock is encoder else embedded(stock), encoder, vectors)


def _fast_only(prepared: Prepared) -> Prepared:
    """A user who asks for a table must not get a transformer, even if kNN wins validation."""
    if prepared.encoder.spec.kind != "table":
        return prepared
    return replace(prepared, stock=prepared.encoder, stock_vectors=prepared.vectors)


def _starting_point(
    settings: TrainSettings, rows: Rows
) -> tuple[EncoderFiles, EncoderFiles, bytes]:
    """The stock encoder, the encoder to start from, and any policy weights to start from."""
    images = rows.template.images
    if images and settings.tune_encoder:
        raise TrainingError("--tune-encoder tunes encoders of text, and the examples have images")
    if settings.init_from is None:
        name = fast_source(settings.encoder, images) or settings.encoder
        stock = fetch_or_export_encoder(name, images).prompted(settings.encoder_prompt)
        stock = fit_encoder(stock, rows.template, rows.examples)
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
    rows: Rows, kind: str, settings: TrainSettings, encoder: EncoderFiles, weights: bytes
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
    start = hashlib.sha256(encoder.weights + weights).hexdigest()
    return digest([data, kind, recipe, start]).hex()


def _tensors(prepared: Prepared) -> dict[str, Tensor]:
    tensors = {f"policy.{name}": value for name, value in prepared.policy.state_dict().items()}
    tensors["stock"] = torch.stack([prepared.stock_vectors.inputs, prepared.stock_vectors.outputs])
    if prepared.encoder is not prepared.stock:
        tensors["tuned"] = torch.stack([prepared.vectors.inputs, prepared.vectors.outputs])
        name = "table" if prepared.encoder.spec.kind == "table" else "graph"
        tensors[name] = bytes_as_tensor(prepared.encoder.weights)
    return tensors


def _restored(
    saved: dict[str, Tensor], stock: EncoderFiles, rows: Rows, settings: TrainSettings
) -> Prepared:
    encoder = stock
    vectors = stock_vectors = Embedded(*saved.pop("stock").to(rows.device))
    if "tuned" in saved:
        vectors = Embedded(*saved.pop("tuned").to(rows.device))
        spec = (
            as_table(stock.spec)
            if "table" in saved
            else replace(stock.spec, tuned=True, external=())
        )
        weights = saved.pop("table" if "table" in saved else "graph").numpy().tobytes()
        encoder = replace(stock, spec=spec, weights=weights, data=())
    policy = AutoSelectPolicy(vectors.inputs.shape[1], settings.max_shots)
    policy.load_state_dict({name.removeprefix("policy."): value for name, value in saved.items()})
    return Prepared(stock, stock_vectors, encoder, vectors, policy.to(rows.device).eval())
