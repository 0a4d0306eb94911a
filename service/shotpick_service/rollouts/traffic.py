"""A split of traffic, as it is stored."""

import random
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

from shotpick.schema.values import fingerprint

KNN = "knn"
Version = Annotated[str, Field(pattern=rf"^([0-9a-f]{{16}}|{KNN})$")]


class Split(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"weights": {KNN: 1}}]}
    )

    weights: dict[Version, Annotated[float, Field(ge=0, le=1e9)]] = Field(
        max_length=8, description="Shares by version, or for knn. With none, the split ends."
    )
    guard: bool = Field(default=True, description="Take traffic from a version that is worse.")

    @field_validator("weights")
    @classmethod
    def _as_shares(cls, weights: dict[str, float]) -> dict[str, float]:
        if weights and not any(weights.values()):
            raise ValueError("are all 0; give one version a share, or send {} to end the split")
        return {version: weights[version] / sum(weights.values()) for version in sorted(weights)}


class Traffic(BaseModel):
    format: int = 1
    weights: dict[str, float] = {}
    guard: bool = True
    trial: str = Field(
        default="", description="New for each split. The guard judges only its outcomes."
    )
    stopped: dict[str, str] = Field(default={}, description="Why the guard took each one's share.")

    @property
    def running(self) -> list[str]:
        return [version for version, share in self.weights.items() if share]

    def choose(self, unit: str | None) -> str:
        """A unit has a fixed place between 0 and 1, so it moves only when a border passes it."""
        place = random.random() if unit is None else fingerprint(unit) % 2**32 / 2**32
        for version, share in self.weights.items():
            if (place := place - share) < 0:
                return version
        return self.running[-1]

    def without(self, version: str, why: str) -> "Traffic":
        shares = Split(weights=self.weights | {version: 0}).weights
        return self.model_copy(update={"weights": shares, "stopped": self.stopped | {version: why}})
