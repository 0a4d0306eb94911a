"""Each version's share of traffic, as Prometheus scrapes it."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shotpick_service.rollouts.rollout import Rollout


class TrafficGauges(Collector):
    """The metrics that show one selector's traffic split."""

    def __init__(self, rollouts: Mapping[str, Rollout]) -> None:
        self._rollouts = rollouts

    def collect(self) -> Iterator[Metric]:
        share, stopped, missing = (
            GaugeMetricFamily(f"shotpick_{name}", text, labels=["selector", "version"])
            for name, text in [
                ("traffic_share", "A version's share of the requests, from 0 to 1."),
                ("guard_stopped", "1 if the guard has taken a version's share."),
                ("version_missing", "1 if a version should answer and cannot be served."),
            ]
        )
        for name, rollout in self._rollouts.items():
            traffic, absent = rollout.traffic, rollout.missing
            weights = dict.fromkeys(absent, 0.0) | (traffic.weights or {rollout.default: 1.0})
            for version, weight in weights.items():
                share.add_metric([name, version], weight)
                stopped.add_metric([name, version], version in traffic.stopped)
                missing.add_metric([name, version], version in absent)
        yield from (share, stopped, missing)
