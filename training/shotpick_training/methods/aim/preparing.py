"""All of the aiming policy's training that needs no LLM: the warm start, and tuning the encoder."""

import copy
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import safetensors.torch
import torch
from torch import Tensor

from shotpick.encoders import EncoderFiles, open_encoder
from shotpick.encoders.distil import as_table, distil, fast_source
from shotpick.prompts.embedding import embedded_example
from shotpick.values import digest
from shotpick_training.data.rows import Embedded, embed
from shotpick_training.encoders.checkpoint import Checkpoint, bytes_as_tensor
from shotpick_training.encoders.in_torch import TorchEncoder
from shotpick_training.encoders.int8 import with_int8
from shotpick_training.encoders.preparing import StartingPoint, Vectors
from shotpick_training.encoders.tuning import tune_encoder
from shotpick_training.methods.aim.network import Aim
from shotpick_training.methods.aim.warm_start import Teacher, common_cues, warm_start
from shotpick_training.methods.base import Run
from shotpick_training.methods.shortening import shortened


@dataclass(frozen=True)
class PreparedAim:
    """A trained aim, with the vectors that it was trained on."""

    vectors: Vectors
    aim: Aim


def prepare(run: Run, start: StartingPoint) -> PreparedAim:
    """Embed the rows, train the aim, and tune the encoder if asked. Each stage can be resumed."""
    settings, steps = run.settings, _Steps(run, start)
    if layers := settings.encoder_layers if settings.tune_encoder and not start.weights else None:
        TorchEncoder(start.stock.spec).keep_layers(layers)  # Refuse a wrong number before tuning.

    def stage(name: str, make: Callable[[], PreparedAim], layers: int | None = None) -> PreparedAim:
        checkpoint = Checkpoint(settings.cache_dir, _key(run, start, layers))
        if settings.resume and (saved := checkpoint.load()):
            run.progress.note(f"Resuming after {name}")
            return _restored(saved, start.stock, run, layers)
        checkpoint.save(_tensors(prepared := make()))
        return prepared

    full = partial(stage, "the warm start", steps.first)
    prepared = stage("distilling", lambda: steps.distilled(full()), layers) if layers else full()
    found = prepared.vectors
    if found.encoder.spec.kind == "table" or settings.encoder_layers:
        # A user who asks for a quick encoder must get it, even if kNN wins validation.
        found = replace(found, stock=found.encoder, stock_vectors=found.vectors)
    return PreparedAim(found, prepared.aim)


@dataclass(frozen=True)
class _Steps:
    run: Run
    start: StartingPoint

    def first(self) -> PreparedAim:
        run, (stock, encoder, weights) = self.run, self.start
        stock_vectors = self._embedded(stock)
        if fast := not weights and fast_source(run.settings.encoder) is not None:
            encoder = distil(stock, run.device, run.progress)
        vectors = stock_vectors if encoder is stock else self._embedded(encoder)
        given = Vectors(stock, stock_vectors, encoder, vectors)
        plain, agreement = self._warmed(given if weights else shortened(given, run))
        if weights or not (run.settings.tune_encoder or fast):
            return plain
        tuned, tuned_agreement = self._tuned(plain, encoder)
        if tuned_agreement < agreement:
            run.progress.note("Tuning did not help on practice rows; keeping the encoder as it was")
        return tuned if tuned_agreement >= agreement else plain

    def distilled(self, full: PreparedAim) -> PreparedAim:
        torch.manual_seed(self.run.settings.seed)  # The same from here on, resumed or not.
        return self._tuned(full, full.vectors.stock, self.run.settings.encoder_layers)[0]

    def _tuned(
        self, warm: PreparedAim, encoder: EncoderFiles, layers: int | None = None
    ) -> tuple[PreparedAim, float]:
        rows, settings, progress, given = (
            self.run.rows,
            self.run.settings,
            self.run.progress,
            warm.vectors,
        )
        teacher, aim = (
            Teacher(rows, given.stock_vectors.inputs),
            copy.deepcopy(warm.aim).train(),
        )
        aim.output_weight.fill_(1)

        def loss(queries: Tensor, fresh: Tensor, bank: Tensor) -> Tensor:
            among = teacher.candidates(queries)
            keys = aim.keys(bank[among], given.vectors.outputs[among], rows.features[among])
            return teacher.loss(queries, among, aim(fresh), keys)

        tuned = tune_encoder(
            encoder, aim.parameters(), loss, rows, given.vectors, settings, progress, layers
        )
        tuned = with_int8(tuned, rows, settings, progress)
        return self._warmed(replace(given, encoder=tuned, vectors=self._embedded(tuned)))

    def _warmed(self, given: Vectors) -> tuple[PreparedAim, float]:
        run, rows, vectors = self.run, self.run.rows, given.vectors
        reads_words = run.kind == "label" and not rows.template.images
        cues = common_cues(rows.texts[0][: rows.size]) if reads_words else []
        aim = Aim(vectors.inputs.shape[1], cues).to(rows.device)
        if self.start.weights:
            inherited = _within(safetensors.torch.load(self.start.weights), "aim.")
            aim.load_state_dict(aim.state_dict() | inherited)
        else:
            aim.start_as_knn(vectors.inputs[rows.pool], vectors.outputs[rows.pool])
        if not (taught := run.experience.taught is not None):
            aim.scale_features(rows.features[rows.pool], numeric=run.kind == "number")
        teacher, steps = Teacher(rows, given.stock_vectors.inputs), run.settings.warm_steps
        agreement = warm_start(aim, rows, vectors, teacher, steps, run.progress, keep_keys=taught)
        run.progress.note(f"Warm start: output agreement {agreement:.3f} on practice rows")
        return PreparedAim(given, aim.eval()), agreement

    def _embedded(self, files: EncoderFiles) -> Embedded:
        return embed(self.run.rows, open_encoder(files, self.run.device), self.run.progress)


def _key(run: Run, start: StartingPoint, layers: int | None) -> str:
    """Hash all that shapes a checkpoint. Options at their defaults hash as in format 1."""
    rows, settings, spec = run.rows, run.settings, start.encoder.spec
    data = [[embedded_example(rows.template, e), e.input, e.output] for e in rows.examples]
    recipe: list[object] = [settings.seed, settings.max_shots or 4, settings.warm_steps]
    recipe += [settings.tune_encoder, settings.tune_epochs, *settings.tune_steps, rows.size]
    recipe += [True] if fast_source(settings.encoder) else []
    recipe += filter(None, [spec.prefix, spec.windows - 1])
    recipe += [settings.precision] if settings.precision != "auto" else []
    layers = layers if settings.tune_encoder else settings.encoder_layers
    recipe += [f"{layers} layers"] if layers else []
    recipe += ["taught"] if run.experience.taught else []
    weights = hashlib.sha256(start.encoder.weights + start.encoder.int8 + start.weights).hexdigest()
    return digest([data, run.kind, recipe, weights]).hex()


def _tensors(prepared: PreparedAim) -> dict[str, Tensor]:
    tensors = {f"policy.aim.{name}": value for name, value in prepared.aim.state_dict().items()}
    given = prepared.vectors
    tensors["stock"] = torch.stack([given.stock_vectors.inputs, given.stock_vectors.outputs])
    if given.encoder is not given.stock:
        tensors["tuned"] = torch.stack([given.vectors.inputs, given.vectors.outputs])
        name = "table" if given.encoder.spec.kind == "table" else "graph"
        tensors[name] = bytes_as_tensor(given.encoder.weights)
        if given.encoder.spec.layers:
            tensors["layers"] = torch.tensor(given.encoder.spec.layers)
        if given.encoder.int8:
            tensors["int8"] = bytes_as_tensor(given.encoder.int8)
    return tensors


def _restored(
    saved: dict[str, Tensor], stock: EncoderFiles, run: Run, layers: int | None
) -> PreparedAim:
    encoder, device = stock, run.rows.device
    vectors = stock_vectors = Embedded(*saved.pop("stock").to(device))
    if "tuned" in saved:
        layers = int(saved["layers"]) if "layers" in saved else layers
        vectors = Embedded(*saved.pop("tuned").to(device))
        spec = (
            as_table(stock.spec)
            if "table" in saved
            else replace(stock.spec, tuned=True, external=(), layers=layers)
        )
        weights = saved.pop("table" if "table" in saved else "graph").numpy().tobytes()
        int8 = saved.pop("int8").numpy().tobytes() if "int8" in saved else b""
        encoder = replace(stock, spec=spec, weights=weights, data=(), int8=int8)
    weights_of_aim = _within(saved, "policy.aim.")
    aim = Aim(vectors.inputs.shape[1], weights_of_aim.get("cues", torch.zeros(0)).tolist())
    aim.load_state_dict(aim.state_dict() | weights_of_aim)
    return PreparedAim(Vectors(stock, stock_vectors, encoder, vectors), aim.to(device).eval())


def _within(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}
