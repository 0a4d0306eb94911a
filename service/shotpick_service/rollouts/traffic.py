"""Which version answers: the default and the split of traffic, as they are stored."""

import os
import random
from typing import Annotated, Self

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, field_validator

from shotpick.values import digest, fingerprint
from shotpick_service.stores.errors import StoreError
from shotpick_service.versions import KNN, Version

FORMAT = 2


ExpectedStamp = Annotated[
    str | None,
    Field(max_length=64, description="Answer 409 unless this is still the split's stamp."),
]


class TrafficRequest(BaseModel):
    """A request to split traffic among versions."""

    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"weights": {KNN: 1}}]}
    )

    weights: dict[Version, Annotated[float, Field(ge=0, le=1e9)]] = Field(
        max_length=8, description="Shares by version, or for knn. With none, the split ends."
    )
    guard: bool = Field(default=True, description="Take traffic from a version that is worse.")
    restart: bool = Field(default=False, description="Count afresh, even for the same versions.")
    expected_stamp: ExpectedStamp = None

    @field_validator("weights")
    @classmethod
    def _as_shares(cls, weights: dict[str, float]) -> dict[str, float]:
        if weights and not any(weights.values()):
            raise ValueError("are all 0; give one version a share, or send {} to end the split")
        return {version: weights[version] / sum(weights.values()) for version in sorted(weights)}


class Traffic(BaseModel):
    """The stored state of a selector's split and default version."""

    format: int = FORMAT
    weights: dict[str, float] = {}
    guard: bool = True
    trial: str = Field(default="", description="Names the outcomes that the guard judges by.")
    stopped: dict[str, str] = Field(default={}, description="Why the guard took each one's share.")
    default: str | None = Field(default=None, description="The version that was last chosen.")
    pinned: bool = Field(default=False, description="It stays the default after a new build too.")
    purge: str = Field(default="", description="New for each purge, which every replica repeats.")

    @classmethod
    def read(cls, stored: str) -> Self:
        if (found := cls.model_validate_json(stored)).format > FORMAT:
            raise StoreError(f"the traffic split has format {found.format}; upgrade Shotpick")
        return found.model_copy(update={"format": FORMAT})

    def stamped(self) -> str:
        """Hash all that an operator decides by. It changes also when the guard acts."""
        return digest(
            self.model_dump(include={*Traffic.model_fields} - {"format", "purge"}), 8
        ).hex()

    def expecting(self, stamp: str | None) -> Self:
        """Return this state if it is still what the operator saw, and else answer 409."""
        if stamp not in (None, self.stamped()):
            raise HTTPException(409, "the split or the default has changed since you read it")
        return self

    @property
    def running(self) -> list[str]:
        return [version for version, share in self.weights.items() if share]

    @property
    def in_use(self) -> set[str]:
        """The versions that a restart needs."""
        return {*self.running, *([self.default] if self.pinned and self.default else [])} - {KNN}

    def choose(self, unit: str | None) -> str:
        """Draw a version. A unit has a fixed place from 0 to 1, and moves only if a border does."""
        place = random.random() if unit is None else fingerprint(unit) % 2**32 / 2**32
        for version, share in self.weights.items():
            if (place := place - share) < 0:
                return version
        return self.running[-1]

    def split(self, asked: TrafficRequest, serving: str) -> Self:
        """Begin, change or end a split. `serving` is the default, unless one is pinned.

        The outcomes so far still count as long as no version joins.
        """
        default = self.default if self.pinned and self.default else serving
        new = self.model_copy(update={"weights": asked.weights, "guard": asked.guard})
        if not (asked.weights or self.weights):
            return new
        if asked.weights and (asked.restart or not {*new.running} <= {*self.running}):
            new.trial = os.urandom(4).hex()
        new.stopped = {name: why for name, why in self.stopped.items() if name not in new.running}
        new.default, new.pinned = self._fallback(default) if not asked.weights else default, True
        if new.default in new.stopped and not asked.weights:  # Only nearest neighbours are left.
            new.weights = {KNN: 1.0}
        return new

    def without(self, version: str, why: str, serving: str) -> Self:
        """Take a version's share, and its place as the default."""
        shares = TrafficRequest(weights=self.weights | {version: 0}).weights
        new = self.model_copy(update={"weights": shares, "stopped": self.stopped | {version: why}})
        default = self.default if self.pinned and self.default else serving
        new.default, new.pinned = new._fallback(default), True
        return new

    def _fallback(self, default: str) -> str:
        others = [version for version in self.running if version != KNN]
        return (
            max(others, key=self.weights.__getitem__)
            if default in self.stopped and others
            else default
        )
