"""Fine-tuning an encoder together with a head that reads its vectors."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import torch
from torch import Tensor

from shotpick.encoders import EncoderFiles
from shotpick.encoders.table import TableEncoder
from shotpick.encoders.transformer import TransformerEncoder
from shotpick.progress import Progress
from shotpick.prompts.embedding import embedded_example
from shotpick_training.data.rows import Embedded, TrainingRows
from shotpick_training.encoders.in_torch import TorchEncoder, TorchTable
from shotpick_training.runtime.hardware import has_fast_bfloat16
from shotpick_training.settings import TrainSettings

_BATCH, _TABLE_BATCH = 32, 64
_TRANSFORMER_RATE, _VECTOR_RATE, _TOKEN_WEIGHT_RATE, _HEAD_RATE = 1e-4, 2e-3, 2e-2, 1e-3
_STUDENT_RATE, _LIKENESS_WEIGHT = 5e-4, 10.0
_WARM_UP = 0.1  # The share of the steps over which the learning rates rise.


HeadLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From query rows, their fresh vectors and every row's latest vector to a loss."""


def tune_encoder(
    stock: EncoderFiles,
    head: Iterable[Tensor],
    head_loss: HeadLoss,
    rows: TrainingRows,
    vectors: Embedded,
    settings: TrainSettings,
    progress: Progress,
    layers: int | None = None,
) -> EncoderFiles:
    """Minimise a head's loss, with gradients through the query's encoding.

    Candidates come from a bank that holds each row's latest vector, so a step encodes only its
    queries. The `head` parameters should be trained already, or they would scramble the encoder.
    With `layers`, it keeps only so many, and also learns to give `vectors`: the full model's.
    """
    runtime = TableEncoder(stock) if stock.spec.kind == "table" else TransformerEncoder(stock)
    texts = [embedded_example(rows.template, e) for e in rows.examples[: rows.size]]
    tokens = [runtime.tokenize(text)[0] for text in texts]
    encoder: TorchTable | TorchEncoder
    if isinstance(runtime, TableEncoder):
        encoder = TorchTable(runtime.table, chain.from_iterable(tokens)).to(rows.device)
        rates, batch = (
            [([encoder.vectors], _VECTOR_RATE), ([encoder.log_weights], _TOKEN_WEIGHT_RATE)],
            _TABLE_BATCH,
        )
        steps = settings.tune_steps[1]
    else:
        encoder = TorchEncoder(stock.spec).to(rows.device)
        if layers:
            encoder.keep_layers(layers)
        encoder.model.get_input_embeddings().requires_grad_(False)
        rates, batch = (
            [
                (
                    [p for p in encoder.parameters() if p.requires_grad],
                    _STUDENT_RATE if layers else _TRANSFORMER_RATE,
                )
            ],
            _BATCH,
        )
        fewest, most = settings.tune_steps
        steps = min(most, max(fewest, settings.tune_epochs * rows.size // _BATCH))
    encoder.train()
    halved = isinstance(encoder, TorchEncoder) and has_fast_bfloat16(rows.device)
    weights = [parameter for group, _ in rates for parameter in group]
    groups = [{"params": group, "lr": lr} for group, lr in [*rates, ([*head], _HEAD_RATE)]]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
    schedule = warming_up(optimizer, steps)
    bank = vectors.inputs.clone()
    lengths = torch.tensor([len(ids) for ids in tokens], device=rows.device)
    with progress.stage(
        "Distilling the encoder" if layers else "Tuning the encoder", steps
    ) as advance:
        for queries in islice(batches(lengths, batch), steps):
            with torch.autocast(rows.device.type, torch.bfloat16, halved):
                fresh = encoder.embed([tokens[row] for row in queries.tolist()])
            loss = head_loss(queries, fresh, bank)
            if layers:
                loss = (
                    loss
                    + _LIKENESS_WEIGHT * (fresh - vectors.inputs[queries]).square().sum(1).mean()
                )
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            if not layers:
                bank[queries] = fresh.detach()
            advance(1)
    return EncoderFiles(
        replace(stock.spec, tuned=True, external=(), layers=layers),
        encoder.export(),
        stock.preprocessor,
    )


def warming_up(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LambdaLR:
    """Make a schedule on which the learning rate rises briefly, and then falls to zero."""
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / (_WARM_UP * steps), (1 - step / steps) / (1 - _WARM_UP)),
    )


def batches(lengths: Tensor, size: int) -> Iterator[Tensor]:
    """Yield batches of rows without end. Each has about one length, to save on padding."""
    while True:
        jittered = lengths * (1 + 0.3 * torch.rand(len(lengths), device=lengths.device))
        parts = jittered.argsort().split(size)
        yield from (parts[i] for i in torch.randperm(len(parts)).tolist())
