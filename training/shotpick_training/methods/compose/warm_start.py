"""All of the composing policy's training that needs no LLM."""

import math

import torch

from shotpick.progress import Progress
from shotpick_training.data.rows import Embedded, TrainingRows
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.feedback.rollouts import ShortlistedQueries
from shotpick_training.methods.compose.policy import ComposingPolicy
from shotpick_training.methods.compose.predictor import (
    PartPredictor,
    fit_predictor,
    training_steps,
)
from shotpick_training.methods.compose.tagger import word_roles
from shotpick_training.methods.compose.vocabulary import learn_vocabulary
from shotpick_training.policies.base import TorchPolicy
from shotpick_training.settings import TrainSettings

_FOLDS = 5
_NOVEL_SHARE = 0.1  # With fewer of the practice rows' shapes in the pool, answers count as new.
_ENOUGH_PRACTICE, _WANTED_QUERIES = 200, 400


def warm_start(
    rows: TrainingRows,
    vectors: Embedded,
    settings: TrainSettings,
    progress: Progress,
    *,
    tuned: bool,
) -> ShortlistedQueries:
    """Return a policy with its predictor trained, and unseen queries to learn its mixture on.

    Where practice rows are few, fifths of the pool serve too, each with a predictor trained
    without it. That cannot work if the encoder was `tuned` on them. Where answers have new shapes,
    a fifth holds whole shapes, so that the mixture is not fitted to the practice rows' few.
    """
    questions, answers = (texts[: rows.size] for texts in rows.texts)
    vocabulary = learn_vocabulary(questions, answers)
    roles = word_roles(vocabulary, questions, answers).to(rows.device)
    policy = ComposingPolicy(vectors.inputs.shape[1], vocabulary, settings.shots).to(rows.device)
    features = torch.from_numpy(vocabulary.of_examples(*rows.texts)).to(rows.device)
    policy.describe_pool(vectors.inputs[rows.pool], features[rows.pool])
    centred = vectors.inputs - policy.centre
    shapes = features[:, 0].long()
    novel = torch.isin(shapes[rows.practice], shapes[rows.pool]).float().mean() < _NOVEL_SHARE
    enough = tuned or (len(rows.practice) >= _ENOUGH_PRACTICE and not novel)
    lacking = 0 if enough else rows.size if novel else _WANTED_QUERIES - len(rows.practice)
    folds = min(_FOLDS, math.ceil(lacking * _FOLDS / rows.size))
    steps = training_steps(rows.size) * settings.warm_steps // TrainSettings.warm_steps
    with progress.stage("Learning from the pool", steps * (1 + folds)) as advance:

        def fitted(known: torch.Tensor) -> PartPredictor:
            data = centred[known], features[known], roles[known]
            return fit_predictor(*data, policy.sizes, steps, advance)

        policy.predictor = fitted(rows.pool)
        unseen = [(rows.practice, policy.predictor)]
        for fold in range(folds):
            held = (shapes[rows.pool] if novel else rows.pool) % _FOLDS == fold
            if held.all() or not held.any():
                continue
            reader = fitted(rows.pool[~held])
            unseen.append((rows.pool[held][: _WANTED_QUERIES // (_FOLDS if novel else 1)], reader))
    pool = TrainingPool(rows, vectors, TorchPolicy(policy.eval()), settings.shots)
    queries = torch.cat([own for own, _ in unseen])
    with torch.no_grad():
        read = [policy.read_with(reader, pool.queries[own]) for own, reader in unseen]
    targets, memory = map(torch.cat, zip(*read, strict=True))
    hidden = shapes[queries, None] == shapes[rows.pool] if novel else None
    return ShortlistedQueries(
        policy, pool, queries, targets, memory, unseen=len(queries), hidden=hidden
    )
