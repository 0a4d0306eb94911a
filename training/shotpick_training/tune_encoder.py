"""Fine-tuning the sentence encoder together with the policy's aim."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from shotpick.encoders import Encoder, EncoderFiles
from shotpick.progress import Progress
from shotpick_training.corpus import Embedded, Rows
from shotpick_training.hardware import has_fast_bfloat16
from shotpick_training.policy import Aim
from shotpick_training.settings import Settings
from shotpick_training.torch_encoder import TorchEncoder
from shotpick_training.warm_start import Teacher

_BATCH = 32


def tune_encoder(
    stock: EncoderFiles,
    aim: Aim,
    rows: Rows,
    vectors: Embedded,
    teacher: Teacher,
    settings: Settings,
    progress: Progress,
) -> EncoderFiles:
    """The warm start's loss, with gradients through the query's encoding.

    Candidates come from a bank that holds each row's latest vector, so a step encodes only its
    queries. `aim` should be warm already: an untrained head would scramble the encoder.
    """
    encoder = TorchEncoder(stock.spec).to(rows.device).train()
    encoder.model.get_input_embeddings().requires_grad_(False)
    tokenize = Encoder(stock).tokenize
    tokens = [tokenize(rows.template.embedded(e.input))[0] for e in rows.examples[: rows.size]]
    aim = copy.deepcopy(aim).train()
    aim.output_weight.fill_(1)
    fewest, most = settings.tune_steps
    steps = min(most, max(fewest, settings.tune_epochs * rows.size // _BATCH))
    weights = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
    groups = [{"params": weights, "lr": 1e-4}, {"params": list(aim.parameters()), "lr": 1e-3}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.1 * steps), (1 - step / steps) / 0.9)
    )
    bank = vectors.inputs.clone()
    lengths = torch.tensor([len(ids) for ids in tokens], device=rows.device)
    with progress.stage("Tuning the encoder", steps) as advance:
        for queries in islice(_batches(lengths), steps):
            with torch.autocast(rows.device.type, torch.bfloat16, has_fast_bfloat16(rows.device)):
                fresh = encoder.embed([tokens[row] for row in queries.tolist()])
            among = teacher.candidates(queries)
            keys = aim.keys(bank[among], vectors.outputs[among], rows.features[among])
            loss = teacher.loss(queries, among, aim(fresh), keys)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            bank[queries] = fresh.detach()
            advance(1)
    return EncoderFiles(replace(stock.spec, tuned=True), encoder.graph(), stock.tokenizer)


def _batches(lengths: Tensor) -> Iterator[Tensor]:
    """Epochs without end, in batches of roughly equal length to save on padding."""
    while True:
        jittered = lengths * (1 + 0.3 * torch.rand(len(lengths), device=lengths.device))
        batches = jittered.argsort().split(_BATCH)
        yield from (batches[i] for i in torch.randperm(len(batches)).tolist())
