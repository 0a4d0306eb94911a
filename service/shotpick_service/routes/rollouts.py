"""The routes that list versions, and choose which of them answer."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse
from pydantic import BaseModel, ConfigDict, Field

from shotpick.bundle.manifest import MANIFEST, POOL_FILES, read_manifest
from shotpick_service.live_selector import LiveSelector
from shotpick_service.rollouts import guard
from shotpick_service.rollouts.traffic import ExpectedStamp, Traffic, TrafficRequest
from shotpick_service.routes.outcomes import VersionScore, version_scores
from shotpick_service.service import Service, versions_explained
from shotpick_service.versions import KNN
from shotpick_service.web.access import Need, needs
from shotpick_service.web.routing import guarded_router


class VersionInfo(BaseModel):
    """One version of a bundle."""

    version: str
    method: str
    built: datetime | None = Field(description="Null if its files are gone.")
    pool_size: int = Field(description="As it was built. In a split, all serve the live pool.")
    training: dict[str, Any] | None
    default: bool = Field(description="It answers when there is no split.")
    in_folder: bool = Field(description="A reload makes it the default.")


class Versions(BaseModel):
    """A bundle's versions, newest first."""

    versions: list[VersionInfo]


class DefaultRequest(BaseModel):
    """A request to make one version the default."""

    model_config = ConfigDict(extra="forbid", strict=True)

    version: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
    expected_stamp: ExpectedStamp = None


class Verdict(BaseModel):
    """Whether a version has done better or worse than another."""

    verdict: Literal["better", "worse", "too_early", "one_source"] = Field(
        description="one_source: the scores differ, but that rests on one namespace or unit."
    )
    than: str


class TrafficReport(Traffic):
    """The traffic split, and how each version has scored in it."""

    stamp: str = Field(description="Send it as expected_stamp with a change.")
    outcomes: dict[str, VersionScore] = Field(description="Of this trial, over all namespaces.")
    verdicts: dict[str, Verdict] = Field(description="By the guard's test.")
    warnings: list[str]


def router(service: Service) -> APIRouter:
    routes = guarded_router("rollouts", "/selectors/{name}")

    @routes.get("/versions")
    @needs(Need.SHARED)
    async def list_versions(name: str) -> Versions:
        """List the version in the bundle's folder, and the earlier ones, newest first."""
        return await asyncio.to_thread(_versions, service.find(name))

    @routes.get("/versions/{version}/{file}", response_class=FileResponse)
    @needs(Need.OPERATOR)
    async def get_model_file(name: str, version: str, file: str) -> FileResponse:
        """Give a version's manifest, or a file of its encoder or policy, for retraining."""
        with versions_explained(live := service.find(name)):
            folder = await asyncio.to_thread(live.loader.folders.find, version)
            known = {MANIFEST, *read_manifest(folder).files} - POOL_FILES
        if file not in known:
            raise HTTPException(404, f"there is no such file; use one of {sorted(known)}")
        return FileResponse(folder / file, media_type="application/octet-stream")

    @routes.get("/traffic")
    @needs(Need.OPERATOR)
    async def get_traffic(name: str) -> TrafficReport:
        """Give the split, what the guard has done, and how each version has scored in it."""
        live = service.find(name)
        rollout, traffic = live.rollout, live.rollout.traffic
        warnings = [f"this replica cannot serve {version}" for version in rollout.missing]
        if service.settings.record:
            await live.recorder.flush()
        elif traffic.guard and traffic.weights:
            warnings.append("the guard has no outcomes to go by; start the server with --record")
        if rollout.default in traffic.stopped:
            warnings.append(f"the guard stopped the default, so {KNN} answers until you choose one")
        totals, scores = await rollout.scores(traffic)
        return TrafficReport(
            **vars(traffic),
            stamp=traffic.stamped(),
            outcomes=version_scores(totals),
            verdicts=_verdicts(traffic, scores, rollout.default),
            warnings=[*warnings, *filter(None, [rollout.unheld])],
        )

    @routes.put("/traffic")
    @needs(Need.ADMIN)
    async def set_traffic(name: str, body: TrafficRequest) -> TrafficReport:
        """Split traffic between versions and `knn`. It is durable, and every replica follows."""
        with versions_explained(live := service.find(name)):
            await live.rollout.split(body)
        return await get_traffic(name)

    @routes.put("/default")
    @needs(Need.ADMIN)
    async def make_default(name: str, body: DefaultRequest, force: bool = False) -> TrafficReport:
        """End any split, and let one version answer, also after restarts and new builds."""
        with versions_explained(live := service.find(name)):
            await live.rollout.make_default(body.version, force=force, seen=body.expected_stamp)
        return await get_traffic(name)

    return routes


def _versions(live: LiveSelector) -> Versions:
    folders, default = live.loader.folders, live.now.base.manifest
    found: dict[str, Any] = folders.versions()
    found.setdefault(default.version, (None, default))
    return Versions(
        versions=[
            VersionInfo(
                version=version,
                method=manifest.policy.method,
                built=folder and datetime.fromtimestamp((folder / MANIFEST).stat().st_mtime, UTC),
                pool_size=manifest.pool_size,
                training=manifest.training,
                default=version == default.version,
                in_folder=folder == folders.bundle,
            )
            for version, (folder, manifest) in found.items()
        ]
    )


def _verdicts(
    traffic: Traffic, scores: Mapping[str, guard.Scores], default: str
) -> dict[str, Verdict]:
    """Compare each version of a trial with the default, or else with the largest share."""
    versions, found = [*(traffic.weights or scores)], {}
    running = [version for version in versions if version not in traffic.stopped] or versions
    largest = max(running, key=lambda version: traffic.weights.get(version, 0), default="")
    than = default if default in running else largest
    for version in (version for version in versions if version != than):
        found[version] = verdict = Verdict(verdict="too_early", than=than)
        if version in scores and than in scores:
            own, theirs, count = scores[version], scores[than], len(versions)
            if guard.is_worse(own, theirs, count):
                verdict.verdict = "worse"
            elif guard.is_worse(theirs, own, count):
                verdict.verdict = "better"
            elif guard.seems_worse(own, theirs, count) or guard.seems_worse(theirs, own, count):
                verdict.verdict = "one_source"
    return found
