"""Each version's share of traffic, as Prometheus scrapes it."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shotpick_service.live import LiveSelector
from shotpick_service.rollouts.rollout import Rollout


class TrafficGauges(Collector):
    def __init__(
        self, selectors: Mapping[str, LiveSelector], rollouts: Mapping[str, Rollout]
    ) -> None:
        self._selectors, self._rollouts = selectors, rollouts

    def collect(self) -> Iterator[Metric]:
        share, stopped, missing = (
            GaugeMetricFamily(f"shotpick_{name}", text, labels=["selector", "version"])
            for name, text in [
                ("traffic_share", "A version's share of the requests."),
                ("guard_stopped", "Whether the guard has taken a version's share."),
                ("version_missing", "Whether a version with a share cannot be served."),
            ]
        )
        for name, rollout in self._rollouts.items():
            traffic, default = rollout.traffic, self._selectors[name].now.base.manifest.version
            for version, weight in (traffic.weights or {default: 1.0}).items():
                share.add_metric([name, version], weight)
                stopped.add_metric([name, version], version in traffic.stopped)
                missing.add_metric([name, version], version in rollout.missing)
        yield from (share, stopped, missing)
