"""Versions, and their shares of traffic."""

import asyncio
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from shotpick.bundle.versions import versions_of
from shotpick_service.outcomes.ticket import trial_scope
from shotpick_service.rollouts.traffic import Split, Traffic
from shotpick_service.routes.outcomes import Standing, standings
from shotpick_service.service import Service, versions_explained
from shotpick_service.web.access import admins, readers
from shotpick_service.web.errors import documented


class VersionInfo(BaseModel):
    version: str
    method: str
    pool_size: int = Field(description="As it was built. All versions serve the live pool.")
    training: dict[str, Any] | None
    default: bool = Field(description="It answers when there is no split.")
    in_folder: bool = Field(description="A reload or a restart makes it the default.")


class Versions(BaseModel):
    versions: list[VersionInfo]


class TrafficReport(Traffic):
    outcomes: dict[str, Standing] = Field(description="Of this split, over all namespaces.")
    warnings: list[str]


def router(service: Service) -> APIRouter:
    responses = documented(401, 403, 404, 409, 503)
    routes = APIRouter(prefix="/selectors/{name}", tags=["rollouts"], responses=responses)

    @routes.get("/versions")
    async def list_versions(name: str) -> Versions:
        """The bundle's folder, and the earlier versions that are kept beside it, newest first."""
        live = service.find(name)
        found, default = await asyncio.to_thread(versions_of, live.folder), live.now.base.manifest
        manifests = {version: manifest for version, (_, manifest) in found.items()}
        return Versions(
            versions=[
                VersionInfo(
                    version=version,
                    method=manifest.policy.method,
                    pool_size=manifest.pool_size,
                    training=manifest.training,
                    default=version == default.version,
                    in_folder=version in found and found[version][0] == live.folder,
                )
                for version, manifest in (manifests | {default.version: default}).items()
            ]
        )

    @routes.get("/traffic", dependencies=readers(service.settings, whole=True))
    async def get_traffic(name: str) -> TrafficReport:
        """The split, what the guard has done, and each version's score since it began."""
        rollout = service.rollouts[service.find(name).name]
        traffic, warnings = (
            rollout.traffic,
            [f"this replica cannot serve {v}" for v in rollout.missing],
        )
        if service.settings.record:
            await service.recorder(name).flush()
        elif traffic.guard and traffic.weights:
            warnings.append("the guard has no outcomes to go by; start the server with --record")
        tallies = await service.stores[name].tallies(trial_scope(traffic.trial))
        return TrafficReport(**vars(traffic), outcomes=standings(tallies), warnings=warnings)

    @routes.put("/traffic", dependencies=admins(service.settings))
    async def set_traffic(name: str, body: Split) -> TrafficReport:
        """Split traffic between versions and `knn`. It is durable, and every replica follows."""
        with versions_explained():
            await service.rollouts[service.find(name).name].begin(body)
        return await get_traffic(name)

    return routes
