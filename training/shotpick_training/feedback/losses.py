"""Policy-level cross-entropy over each query's collection of trajectories.

Arguments have shape (queries, trajectories); `members` masks the slots that hold one.
"""

from collections.abc import Callable

from torch import Tensor

Loss = Callable[[Tensor, Tensor, Tensor, Tensor, float], Tensor]


def eq11(log_pi: Tensor, log_pi_old: Tensor, r: Tensor, members: Tensor, beta: float) -> Tensor:
    """AutoSelect's Eq. 11: match pi_old * exp(r / beta), both sides normalised over the set."""
    return _cross_entropy(log_pi, log_pi_old + r / beta, members)


def log_ratio(
    log_pi: Tensor, log_pi_old: Tensor, r: Tensor, members: Tensor, beta: float
) -> Tensor:
    """Compute the loss after Eq. 8. It has the same optimum, but weighs all trajectories alike."""
    return _cross_entropy(log_pi - log_pi_old, r / beta, members)


def _cross_entropy(predicted: Tensor, wanted: Tensor, members: Tensor) -> Tensor:
    target = wanted.masked_fill(~members, -1e9).softmax(1)
    return -(target * predicted.masked_fill(~members, -1e9).log_softmax(1)).sum(1).mean()


LOSSES: dict[str, Loss] = {"eq11": eq11, "log-ratio": log_ratio}
