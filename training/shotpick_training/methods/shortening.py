"""Distils the encoder into fewer layers, and keeps that form if its picks hold on unseen rows."""

from dataclasses import replace
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor, nn

from shotpick import EncoderError
from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, open_encoder
from shotpick.encoders.distil import fast_source
from shotpick.encoders.transformer import TransformerEncoder
from shotpick_training.data.rows import Embedded, TrainingRows, embed
from shotpick_training.encoders.in_torch import TorchEncoder
from shotpick_training.encoders.int8 import with_int8
from shotpick_training.encoders.preparing import Vectors
from shotpick_training.encoders.tuning import batches, warming_up
from shotpick_training.methods.base import Run
from shotpick_training.runtime.hardware import has_fast_bfloat16

_LAYERS = 3
_FEWEST_ROWS, _FEWEST_UNSEEN = 1000, 100
_MOST_TOOLS = 128  # With more, the encoder must also read tools' descriptions, unlike any row.
_BATCH, _MOST_STEPS, _FEWEST_STEPS = 32, 200, 80
_TOKENS = 110_000  # To train on. That takes about half as long as the rest of a warm start.
_RATE, _LABEL_RATE = 5e-4, 3e-3
_LABEL_WEIGHT, _LABEL_SCALE = 0.3, 20.0
_NEIGHBOURS, _ALLOWED_LOSS = 4, 0.01


def shortened(full: Vectors, run: Run) -> Vectors:
    """Give the rows' vectors on a shorter encoder, or `full` where none is worth having."""
    rows, settings, note = run.rows, run.settings, run.progress.note
    asked = settings.encoder_layers
    if settings.tune_encoder or fast_source(settings.encoder) or not (asked or _suits(run)):
        return full
    tokenize = TransformerEncoder(full.stock).tokenize
    tokens = [tokenize(text)[0] for text in rows.texts[0][: rows.size]]
    steps = min(_MOST_STEPS, round(_TOKENS / _BATCH / fmean(map(len, tokens))))
    if steps < _FEWEST_STEPS and not asked:
        note("The inputs are too long to distil the encoder quickly; keeping all its layers")
        return full
    try:
        student = TorchEncoder(full.stock.spec).to(rows.device)
    except EncoderError as error:
        if asked:
            raise
        note(f"Keeping all the encoder's layers: {error}")
        return full
    if (layers := asked or _LAYERS) == student.model.config.num_hidden_layers:
        return full
    student.keep_layers(layers)
    _distil(student, tokens, full.stock_vectors.inputs, _MOST_STEPS if asked else steps, run)
    spec = replace(full.stock.spec, tuned=True, external=(), layers=layers)
    files = EncoderFiles(spec, student.export(), full.stock.preprocessor)
    del student  # Quantising needs the memory.
    files = with_int8(files, rows, settings, run.progress)
    # The composing policy reads outputs by their words, and gives them all one vector.
    outputs = len(full.vectors.outputs.unique(dim=0)) > 1
    vectors = embed(rows, open_encoder(files, run.device), run.progress, with_outputs=outputs)
    before, after = (_agreement(rows, own) for own in (full.stock_vectors, vectors))
    kept = bool(asked) or after >= before - _ALLOWED_LOSS
    note(
        f"With {layers} layers, unseen rows agree with their neighbours by {after:.3f}, and with "
        f"all by {before:.3f}; keeping {layers if kept else 'all'}"
    )
    return replace(full, encoder=files, vectors=vectors) if kept else full


def _suits(run: Run) -> bool:
    """Tell whether to try without being asked. An encoder that the user named stays whole."""
    rows, template = run.rows, run.rows.template
    plain = not (template.images or template.chat or len(template.tools) > _MOST_TOOLS)
    enough = rows.size >= _FEWEST_ROWS and len(rows.practice) >= _FEWEST_UNSEEN
    return run.settings.encoder == DEFAULT_ENCODER and plain and enough


def _distil(
    student: TorchEncoder, tokens: list[list[int]], wanted: Tensor, steps: int, run: Run
) -> None:
    """Train the student to give the full encoder's vectors, and to tell labels apart."""
    rows = run.rows
    torch.manual_seed(run.settings.seed)
    student.eval().model.get_input_embeddings().requires_grad_(False)  # No dropout: it is brief.
    weights = [parameter for parameter in student.parameters() if parameter.requires_grad]
    labels = rows.agreement.output_ids[rows.pool] * (run.kind == "label")
    pool = wanted[rows.pool] - wanted[rows.pool].mean(0)
    sums = pool.new_zeros(int(labels.max()) + 1, pool.shape[1]).index_add_(0, labels, pool)
    centres = nn.Parameter(nn.functional.normalize(sums))
    groups = [{"params": weights, "lr": _RATE}, {"params": [centres], "lr": _LABEL_RATE}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = warming_up(optimizer, steps)
    lengths = torch.tensor([len(ids) for ids in tokens], device=rows.device)
    with run.progress.stage("Distilling the encoder", steps) as advance:
        for batch in islice(batches(lengths, _BATCH), steps):
            with torch.autocast(rows.device.type, torch.bfloat16, has_fast_bfloat16(rows.device)):
                found = student.embed([tokens[row] for row in batch.tolist()])
            wrong = nn.functional.cross_entropy(_LABEL_SCALE * found @ centres.T, labels[batch])
            optimizer.zero_grad()
            ((found - wanted[batch]).square().sum(1).mean() + _LABEL_WEIGHT * wrong).backward()
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            advance(1)
    optimizer.zero_grad()


def _agreement(rows: TrainingRows, vectors: Embedded) -> float:
    """Measure how well the practice rows' outputs agree with those of their nearest examples."""
    cosines = vectors.inputs[rows.practice] @ vectors.inputs[rows.pool].T
    nearest = (cosines - 3 * rows.blocked(rows.practice, rows.pool)).topk(_NEIGHBOURS).indices
    return float(rows.agreement(rows.practice[:, None], nearest).mean())
