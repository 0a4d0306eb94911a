"""What a method's training hands over for export."""

from dataclasses import dataclass
from typing import Any

from shotpick.encoders import EncoderFiles
from shotpick_training.arena import Arena
from shotpick_training.module import PolicyModule


@dataclass(frozen=True)
class Fitted:
    encoder: EncoderFiles
    arena: Arena
    """The rows as that encoder sees them."""
    policy: PolicyModule | None
    """None for nearest neighbours."""
    findings: dict[str, Any]
    """Fields of the `Summary`."""
