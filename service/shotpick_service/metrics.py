"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.selections = Counter(
            "shotpick_selections", "Selections", ["selector", "stop_reason"], registry=self.registry
        )
