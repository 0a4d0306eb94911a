"""The warm start: with no LLM, aim at near examples whose output agrees with the query's."""

import copy
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from shotpick.progress import Progress
from shotpick.selecting.words import cues
from shotpick_training.data.rows import Embedded, TrainingRows
from shotpick_training.methods.aim.network import ROW, Aim, logits

_QUERIES = 128
_CANDIDATES = 1024
_AGREEMENT_WEIGHT = 20.0
_NEAREST = 5  # Of each query's neighbours, always among the candidates.
_TEMPERATURE, _SPREAD_SAMPLE = 0.5, 512  # In standard deviations of a sample's cosines.
_RATE, _FINAL_RATE_SHARE, _WEIGHT_DECAY = 3e-3, 0.05, 0.05
_CHECK_EVERY = 25
_MOST_CUES = 12_000
_OUTPUT_WEIGHTS = (0.5, 1.0, 2.0, 4.0, 8.0)


class Teacher:
    """Says which examples a pool row should pick, with itself masked.

    Each step sees a sample of candidates, so the cost does not grow with the square of the pool.
    """

    def __init__(self, rows: TrainingRows, stock: Tensor) -> None:
        self._rows, self._stock = rows, stock
        sample = stock[: min(rows.size, _SPREAD_SAMPLE)]
        self._temperature = _TEMPERATURE * (sample @ sample.T).std().clamp_min(1e-3)

    def candidates(self, queries: Tensor) -> Tensor:
        rows = self._rows
        if rows.size <= _CANDIDATES:
            return rows.pool
        anywhere = torch.randint(rows.size, (_CANDIDATES,), device=rows.device)
        chosen: Tensor = torch.cat([self._nearest[queries].flatten(), anywhere]).unique()
        return chosen

    @cached_property
    def _nearest(self) -> Tensor:
        pool = self._stock[: self._rows.size]
        return torch.cat([(part @ pool.T).topk(_NEAREST).indices for part in pool.split(256)])

    def loss(self, queries: Tensor, candidates: Tensor, targets: Tensor, keys: Tensor) -> Tensor:
        agreement = _AGREEMENT_WEIGHT * self._rows.agreement(queries, candidates)
        nearness = self._stock[queries] @ self._stock[candidates].T / self._temperature
        masked = -1e4 * self._rows.blocked(queries, candidates)
        whole = _cross_entropy(logits(targets, keys) + masked, agreement + nearness + masked)
        # The output row must also predict alone, with each distinct output counted once.
        outputs = self._rows.agreement.output_ids[candidates]
        repeats = torch.bincount(outputs)[outputs].log()
        alone = logits(targets[:, ROW:-1], keys[:, ROW:-1]) - repeats
        return whole + _cross_entropy(alone, agreement - repeats)


def _cross_entropy(predicted: Tensor, wanted: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(predicted, wanted.softmax(1))


@torch.no_grad()
def practice_agreement(rows: TrainingRows, targets: Tensor, keys: Tensor, shots: int = 4) -> float:
    """Return how well the picks' outputs agree with the practice queries'.

    The first counts most.
    """
    scores = logits(targets, keys) - 1e4 * rows.blocked(rows.practice, rows.pool)
    picks = scores.topk(min(shots, rows.size)).indices
    agreement = rows.agreement(rows.practice[:, None], picks)[:, 0]
    return float(agreement[:, 0].mean() + agreement.mean()) / 2


def common_cues(texts: Sequence[str]) -> list[int]:
    """List the cues that several of the texts have, the commonest first."""
    counts = Counter(cue for text in texts for cue in cues(text))
    return [cue for cue, count in counts.most_common(_MOST_CUES) if count > 1]


def warm_start(
    aim: Aim,
    rows: TrainingRows,
    vectors: Embedded,
    teacher: Teacher,
    steps: int,
    progress: Progress,
    *,
    keep_keys: bool = False,
) -> float:
    """Train `aim`, keep its best state on the practice rows, and return its agreement there.

    With `keep_keys`, only the query's side is trained, since feedback has learned where among these
    very keys to go, and how far the output row counts.
    """
    output_weights = (float(aim.output_weight),) if keep_keys else _OUTPUT_WEIGHTS
    for layer in (aim.input_key, aim.output_key, aim.number_key):
        layer.requires_grad_(not keep_keys)

    asked = aim.features.of_queries(vectors.inputs.cpu().numpy(), rows.texts[0])
    as_queries = torch.from_numpy(asked).to(rows.device)

    def keys(of: Tensor) -> Tensor:
        return aim.keys(vectors.inputs[of], vectors.outputs[of], rows.features[of])

    @torch.no_grad()
    def checked() -> tuple[float, dict[str, Tensor]]:
        """Find the output row's best weight on the practice rows. Return its score and state."""
        aim.eval()
        pool_keys, results = keys(rows.pool), []
        for weight in output_weights:
            aim.output_weight.fill_(weight)
            targets = aim(as_queries[rows.practice])
            results.append((practice_agreement(rows, targets, pool_keys), -weight))
        agreement, weight = max(results)
        aim.output_weight.fill_(-weight)
        state = copy.deepcopy(aim.state_dict())
        aim.output_weight.fill_(1)
        aim.train()
        return agreement, state

    best = checked()
    optimizer = torch.optim.AdamW(aim.parameters(), _RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, _FINAL_RATE_SHARE, steps)
    with progress.stage("Learning from the pool", steps) as advance:
        for step in range(1, steps + 1):
            queries = torch.randint(rows.size, (_QUERIES,), device=rows.device)
            candidates = teacher.candidates(queries)
            loss = teacher.loss(queries, candidates, aim(as_queries[queries]), keys(candidates))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            if step % _CHECK_EVERY == 0 and (result := checked())[0] >= best[0]:
                best = result
            advance(1)
    aim.load_state_dict(best[1])
    aim.eval()
    return best[0]
