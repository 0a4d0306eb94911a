import copy
import itertools
import math

import pytest
import torch

from shotpick import Template
from shotpick.encoders import fetch_encoder, open_encoder
from shotpick.progress import SILENT
from shotpick.prompts.tokens import TokenCounter
from shotpick.selecting.graphs import open_policy
from shotpick_training import TrainingError, TrainSettings
from shotpick_training.data.rows import TrainingRows, embed
from shotpick_training.data.split import split_rows
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.export import check_export, export_policy
from shotpick_training.feedback.losses import eq11, log_ratio
from shotpick_training.feedback.mixing import MixtureLearner
from shotpick_training.feedback.rollouts import ShortlistedQueries
from shotpick_training.methods.aim.network import Aim
from shotpick_training.methods.aim.policy import AimingPolicy
from shotpick_training.policies.base import TorchPolicy
from support.rows import topic_rows


def test_eq11_matches_a_case_worked_out_by_hand():
    # pi_old = (0.2, 0.1, 0.1) and exp(r / beta) = (1, 4, 2) give weights (0.2, 0.4, 0.2), so the
    # target is (1/4, 1/2, 1/4). pi = (0.1, 0.1, 0.2) normalises to (1/4, 1/4, 1/2). The loss is
    # 1/4 ln 4 + 1/2 ln 4 + 1/4 ln 2 = 1.75 ln 2. The fourth slot holds no trajectory.
    log_pi = torch.tensor([[0.1, 0.1, 0.2, 0.5]]).log().requires_grad_()
    log_pi_old = torch.tensor([[0.2, 0.1, 0.1, 0.5]]).log()
    rewards = 0.5 * torch.tensor([[1.0, 4.0, 2.0, 99.0]]).log()
    members = torch.tensor([[True, True, True, False]])
    loss = eq11(log_pi, log_pi_old, rewards, members, 0.5)
    loss.backward()
    assert loss.item() == pytest.approx(1.75 * math.log(2))
    assert log_pi.grad[0].tolist() == pytest.approx([0, -0.25, 0.25, 0], abs=1e-6)
    # The ratios (1/2, 1, 2) normalise to (1, 2, 4) / 7, against the target (1, 4, 2) / 7.
    assert log_ratio(log_pi, log_pi_old, rewards, members, 0.5).item() == pytest.approx(
        math.log(7) - 8 / 7 * math.log(2)
    )


@pytest.fixture(scope="module")
def listed(encoder):
    """An untrained aim with a random mixture of three steps."""
    torch.manual_seed(0)
    split = split_rows(topic_rows(80), None, TrainSettings())
    rows = TrainingRows(split, "label", Template(), TokenCounter(), torch.device("cpu"))
    vectors = embed(rows, open_encoder(fetch_encoder(str(encoder))), SILENT)
    policy = AimingPolicy(Aim(64), rows, vectors, 3, labels=True)
    policy.mixture.weights.data.normal_(std=0.3)[0, :, 1] = 0
    pool = TrainingPool(rows, vectors, TorchPolicy(policy), 3)
    return ShortlistedQueries(
        policy, pool, rows.pool, *policy.read(vectors.inputs[rows.pool]), unseen=20
    )


def test_the_probabilities_of_all_trajectories_sum_to_one(listed):
    orders = [*itertools.permutations((~listed.blocked[0]).nonzero()[:, 0].tolist(), 3)]
    picks = torch.tensor(orders)
    log_pi = torch.cat(
        [listed.log_pi(listed.policy.mixture, 0 * part[:, 0], part) for part in picks.split(2000)]
    )
    chances = {
        o[: t + 1]: p
        for o, own in zip(orders, log_pi.exp().tolist(), strict=True)
        for t, p in enumerate(own)
    }
    assert sum(chances.values()) == pytest.approx(1, abs=1e-3)


def test_algorithm_2_keeps_early_stops_and_long_rollouts_once_each(listed):
    asked = []

    def reward(queries, sequences):
        rows = listed.pool_rows(queries, sequences).tolist()
        asked.extend(zip(queries.tolist(), map(tuple, rows), strict=True))
        return torch.ones(len(queries))

    MixtureLearner(listed.policy.mixture, listed, TrainSettings()).episode(torch.arange(20), reward)
    assert len(asked) == len(set(asked)) > 50
    assert {3 - sequence.count(-1) for _, sequence in asked} == {1, 2, 3}
    for query, sequence in asked:
        picks = [row for row in sequence if row >= 0]
        assert len({query, *picks}) == len(picks) + 1


def test_training_rolls_out_what_the_exported_graphs_serve(listed):
    policy, queries = listed.policy, torch.arange(60)
    served = listed.pool.select(open_policy(policy.spec, export_policy(policy)), queries)
    rolled = listed.pool_rows(queries, listed.roll(policy.mixture, queries).served(policy.mixture))
    assert (served == rolled).all(1).float().mean() > 0.95
    assert len((served >= 0).sum(1).unique()) > 1


def test_the_export_check_passes_a_true_export_and_refuses_another(listed):
    policy, other = listed.policy, copy.deepcopy(listed.policy)
    other.mixture.weights.data.normal_()
    assert check_export(policy, export_policy(policy), listed.pool) == 1
    with pytest.raises(TrainingError, match="picks what torch picks"):
        check_export(policy, export_policy(other), listed.pool)
