"""Encoders in torch, to tune them or to export one that has no ONNX graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from shotpick import EncoderError
from shotpick.encoders import EncoderFiles, EncoderSpec, NoOnnxGraphError, fetch_encoder
from shotpick.encoders.hub import describe_encoder, fetch_tokenizer, find_file, settings_of
from shotpick.encoders.sentence import modules_of
from shotpick.encoders.table import table_bytes
from shotpick.runtime.arrays import Floats
from shotpick_training.encoders.bert_graph import bert_graph, is_plain_bert
from shotpick_training.runtime.onnx_graph import to_onnx


def _pretrained(name: str) -> Any:
    import transformers  # It takes a second, and most runs need only the ONNX graph.

    from shotpick_training.llm.hf import quiet_transformers

    quiet_transformers()
    try:
        return transformers.AutoModel.from_pretrained(
            name, attn_implementation="eager", dtype=torch.float32
        )
    except Exception as error:  # The hub, the file system and the loaders each have their own.
        reason = str(error).strip().partition("\n")[0]
        raise EncoderError(f"cannot load {name} in torch: {reason}") from None


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors)


def _dense(name: str, folder: str) -> nn.Module:
    settings = settings_of(name, f"{folder}/config.json")
    activation = settings.get("activation_function", "torch.nn.Tanh")
    weights = find_file(name, f"{folder}/model.safetensors")
    plain = (
        not settings.get("use_residual")
        and settings.get("module_input_name", "sentence_embedding") == "sentence_embedding"
    )
    if not (weights and plain and activation.startswith("torch.nn.")):
        raise EncoderError(
            f"the Dense module of {name} needs model.safetensors, one of torch's activations and "
            f"no residual"
        )
    layer = nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True))
    saved = safetensors.torch.load_file(weights)
    layer.load_state_dict({key.removeprefix("linear."): value for key, value in saved.items()})
    return nn.Sequential(layer, getattr(nn, activation.rpartition(".")[2])())


class TorchEncoder(nn.Module):
    """A sentence encoder in torch, which can be tuned, shortened and exported."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self._pooling, self._window = spec.pooling, spec.max_tokens
        self.model = _pretrained(spec.source)
        settings = partial(settings_of, spec.source)
        after = modules_of(spec.source, settings)[1:]
        self.head = nn.Sequential(
            *(
                _dense(spec.source, path) if kind == "Dense" else _Normalize()
                for kind, path in after
            )
        )
        self._has_dense = "Dense" in dict(after)

    def keep_layers(self, count: int) -> None:
        """Drop all but `count` layers, evenly spaced from the first to the last."""
        total = self.model.config.num_hidden_layers
        stacks = [
            m for m in self.model.modules() if isinstance(m, nn.ModuleList) and len(m) == total
        ]
        if count >= total or not stacks:
            raise EncoderError(
                f"--encoder-layers is {count}, and the encoder has {total} to choose from"
            )
        kept = torch.linspace(0, total - 1, count).round().long().tolist()
        for place in sorted({*range(total)} - {*kept}, reverse=True):
            del stacks[0][place]
        self.model.config.num_hidden_layers = count

    def forward(self, input_ids: Tensor) -> Tensor:
        """Encode unpadded sequences, to be traced. It pools only if layers follow."""
        hidden: Tensor = self.model(input_ids=input_ids).last_hidden_state
        return self._pooled(hidden, torch.ones_like(hidden[..., :1])) if self._has_dense else hidden

    def _pooled(self, hidden: Tensor, mask: Tensor) -> Tensor:
        counts = mask.sum(1, keepdim=True)
        weights = {
            "mean": lambda: mask / counts,
            "sqrt": lambda: mask / counts.sqrt(),
            "cls": lambda: mask * (mask.cumsum(1) == 1),
            "last": lambda: mask * (mask.cumsum(1) == counts),
            "weighted": lambda: mask * mask.cumsum(1) / (counts * (counts + 1) / 2),
        }
        if self._pooling == "max":
            pooled: Tensor = self.head((hidden - 1e9 * (1 - mask)).amax(1))
        else:
            pooled = self.head((hidden * weights[self._pooling]()).sum(1))
        return pooled

    def embed(self, sequences: Sequence[list[int]]) -> Tensor:
        """Embed token sequences of any lengths as unit vectors."""
        longest = max(map(len, sequences))
        # Torch keeps buffers for each shape that it meets, so there should be few.
        width = max(longest, min(longest + -longest % (4 if longest < 24 else 8), self._window))
        device = self.model.device
        ids = torch.tensor([s + [0] * (width - len(s)) for s in sequences], device=device)
        mask = torch.tensor([[i < len(s) for i in range(width)] for s in sequences], device=device)
        hidden = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state.float()
        return nn.functional.normalize(self._pooled(hidden, mask[..., None].float()).float())

    def export(self) -> bytes:
        if is_plain_bert(self.model) and not self._has_dense:
            return bert_graph(self.model)
        inputs = {"input_ids": torch.ones(2, 5, dtype=torch.long)}
        output = "sentence_embedding" if self._has_dense else "last_hidden_state"
        pooled = {"sentence_embedding": {0: "batch"}}
        return to_onnx(self.cpu(), inputs, [output], axes=("batch", "tokens"), own_axes=pooled)


class TorchTable(nn.Module):
    """A table of token vectors, of which only the rows in `used` are trained."""

    def __init__(self, table: Floats, used: Iterable[int]) -> None:
        super().__init__()
        self._table, self._used = table.copy(), sorted(t for t in set(used) if table[t].any())
        self._place = {token: place for place, token in enumerate(self._used)}
        self.vectors = nn.Parameter(torch.from_numpy(table[self._used]))
        self.log_weights = nn.Parameter(torch.zeros(len(self._used)))

    def embed(self, sequences: Sequence[list[int]]) -> Tensor:
        bags = [[self._place[t] for t in ids if t in self._place] for ids in sequences]
        device = self.vectors.device
        places = torch.tensor([p for bag in bags for p in bag], dtype=torch.long, device=device)
        starts = torch.tensor([0, *map(len, bags[:-1])], device=device).cumsum(0)
        # Dropping tokens stands in for the unseen words of real queries.
        weights = nn.functional.dropout(self.log_weights[places].exp(), 0.1, self.training)
        summed = nn.functional.embedding_bag(
            places, self.vectors, starts, mode="sum", per_sample_weights=weights
        )
        return nn.functional.normalize(summed, eps=1e-3)

    @torch.no_grad()
    def export(self) -> bytes:
        self._table[self._used] = (self.vectors * self.log_weights.exp()[:, None]).cpu().numpy()
        return table_bytes(self._table)


class _VisionTower(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        model = _pretrained(name)
        if not model.config.model_type.startswith("siglip"):
            raise EncoderError(f"{name} is a {model.config.model_type} model, and not SigLIP")
        self.tower = getattr(model, "vision_model", model)

    def forward(self, pixel_values: Tensor) -> Tensor:
        pooled: Tensor = self.tower(pixel_values=pixel_values).pooler_output
        return pooled

    def export(self) -> bytes:
        size = self.tower.config.image_size
        inputs = {"pixel_values": torch.zeros(1, 3, size, size)}
        return to_onnx(self, inputs, ["pooler_output"], axes=())


def fetch_or_export_encoder(name: str, images: bool = False) -> EncoderFiles:
    """Return an encoder's published ONNX graph, or else one exported from its torch weights."""
    try:
        return fetch_encoder(name, images)
    except NoOnnxGraphError:
        spec, preprocessor = describe_encoder(name, images)
        module = _VisionTower(spec.source) if images else TorchEncoder(spec)
        return EncoderFiles(spec, module.export(), preprocessor)


def token_embeddings(name: str, length: int) -> EncoderFiles:
    """Return a model's input embeddings, centred and in half precision, as a matrix encoder."""
    tokenizer = fetch_tokenizer(name)
    table = _pretrained(name).get_input_embeddings().weight.detach().float()
    spec = EncoderSpec(name, max_tokens=length, kind="matrix")
    return EncoderFiles(spec, table_bytes((table - table.mean(0)).half().numpy()), tokenizer)


def stock_of(tuned: EncoderSpec) -> EncoderFiles:
    """Return the published encoder that one was tuned from, reading texts as that one does."""
    files = fetch_or_export_encoder(tuned.source).prompted(tuned.prefix or None)
    return replace(files, spec=replace(files.spec, windows=tuned.windows))
