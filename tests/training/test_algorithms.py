import itertools
import math

import pytest
import torch

from shotpick import Template
from shotpick.encoders import fetch_encoder, open_encoder
from shotpick.progress import SILENT
from shotpick.prompts.tokens import TokenCounter
from shotpick_training import TrainingError, TrainSettings
from shotpick_training.data.rows import TrainingRows, embed
from shotpick_training.data.split import split_rows
from shotpick_training.data.training_pool import TrainingPool
from shotpick_training.export import check_export, export_policy
from shotpick_training.feedback.losses import eq11, log_ratio
from shotpick_training.feedback.trajectories import Shortlists
from shotpick_training.methods.aim.policy import AimingPolicy
from shotpick_training.methods.aim.rollouts import generate_trajectories, unroll
from shotpick_training.policy import TorchPolicy
from shotpick_training.scoring.validation import choose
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


def random_policy():
    policy = AimingPolicy(64, shots=3).eval().requires_grad_(False)
    for parameter in policy.parameters():
        parameter.normal_(std=0.1)
    return policy


@pytest.fixture(scope="module")
def playing(encoder):
    torch.manual_seed(0)
    split = split_rows(topic_rows(80), None, TrainSettings())
    rows = TrainingRows(split, "label", Template(), TokenCounter(), torch.device("cpu"))
    vectors = embed(rows, open_encoder(fetch_encoder(str(encoder))), SILENT)
    policy = random_policy()
    return policy, TrainingPool(rows, vectors, TorchPolicy(policy), 3)


def test_the_probabilities_of_all_trajectories_sum_to_one(playing):
    policy, training_pool = playing
    lists = Shortlists(
        training_pool.rows.validation[:1], torch.arange(4)[None], torch.zeros(1, 4, dtype=bool)
    )
    orders = list(itertools.permutations(range(4), 3))
    _, log_pi, _ = unroll(policy, training_pool, lists, len(orders), torch.tensor([orders]))
    chances = {o[: t + 1]: log_pi[0, k, t].exp() for k, o in enumerate(orders) for t in range(3)}
    assert len(chances) == 4 + 12 + 24
    assert sum(chances.values()) == pytest.approx(1, abs=1e-4)


def test_algorithm_2_keeps_early_stops_and_full_rollouts_once_each(playing):
    policy, training_pool = playing
    asked = []

    def reward(queries, sequences):
        asked.extend(zip(queries.tolist(), map(tuple, sequences.tolist()), strict=True))
        return torch.ones(len(queries))

    found = generate_trajectories(policy, training_pool, training_pool.rows.pool[:20], 3, reward)
    assert len(asked) == len(set(asked)) == found.members.sum() == found.rewards.sum()
    assert found.members[:, 0, -1].all()
    assert {3 - sequence.count(-1) for _, sequence in asked} == {1, 2, 3}
    for query, sequence in asked:
        picks = [row for row in sequence if row >= 0]
        assert len({query, *picks}) == len(picks) + 1


def test_the_export_check_passes_a_true_export_and_refuses_another(playing):
    policy, training_pool = playing
    assert check_export(policy, export_policy(policy), training_pool) == 1
    with pytest.raises(TrainingError, match="picks what torch picks"):
        check_export(policy, export_policy(random_policy()), training_pool)


def test_the_gate_gives_ties_to_the_shorter_prompt_and_clear_wins_to_the_better():
    tokens = {"long": 100, "short": 50}
    long = [1] * 55 + [0] * 45
    assert choose({"long": long, "short": [0] * 5 + [1] * 54 + [0] * 41}, tokens) == "short"
    assert choose({"long": long, "short": [0] * 5 + [1] * 50 + [0] * 45}, tokens) == "long"
