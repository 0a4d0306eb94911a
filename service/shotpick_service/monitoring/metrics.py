"""Prometheus metrics. No label ever holds text from a request."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shotpick import Selection, Selector

_SECONDS = (0.0002, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
_DISTANCES = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)
_CONFIDENCES = (0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_STAGES = ("queue", "encode", "loop", "render")
_ERRORS = ("refused", "overloaded", "unavailable", "cache", "internal")


class Metrics:
    """One server's Prometheus metrics."""

    def __init__(self, selectors: Iterable[str]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, histogram = self._counter, self._histogram
        self.requests = counter("requests", "HTTP requests answered.", "route", "status")
        self.errors = counter("errors", "Failed requests and cache calls, by kind.", "kind")
        self.cache = counter("cache_lookups", "Lookups of a cached response.", "result")
        self.reloads = counter("reloads", "Changes of the default version.", "selector", "result")
        self.mismatches = counter(
            "history_mismatches",
            "Times that the edit store was found wiped, restored or behind the bundle.",
            "selector",
            "kind",
        )
        self.records = counter(
            "records", "Records of selections, stored or dropped.", "selector", "result"
        )
        self._feedback = counter("feedback", "Selections that got a score.", "selector", "version")
        self._scores = counter(
            "feedback_score", "Sum of their first scores, each from 0 to 1.", "selector", "version"
        )
        self._selections = counter(
            "selections", "Selections made, by why they ended.", "selector", "stop_reason"
        )
        self._truncated = counter(
            "truncated_queries", "Queries longer than the encoder's window.", "selector"
        )
        self.latency = histogram("request_seconds", "Seconds to answer.", _SECONDS, "route")
        stages = histogram("stage_seconds", "Seconds of a batch in a stage.", _SECONDS, "stage")
        self.stages = {stage: stages.labels(stage) for stage in _STAGES}
        self.batch_size = histogram(
            "batch_size", "Requests in one run of the selector.", [2**n for n in range(8)]
        )
        self._shots = histogram(
            "shots", "Examples in one selection.", [*range(7), 8, 16, 32], "selector"
        )
        self._distance = histogram(
            "pool_distance",
            "Cosine distance from a query to its first pick.",
            _DISTANCES,
            "selector",
        )
        self._confidence = histogram(
            "confidence", "The chance that a prediction is right.", _CONFIDENCES, "selector"
        )
        self._out_of_scope = counter(
            "out_of_scope", "Predictions for queries far from every example.", "selector"
        )
        self.gateway = counter(
            "gateway_requests", "Requests to the gateway, by what it did with them.", "result"
        )
        self.checks = counter(
            "checks", "Sure calls that the LLM answered too.", "selector", "result"
        )
        self.skipping_stopped = Gauge(
            "shotpick_skipping_stopped",
            "1 once the checks have stopped a learned bundle from skipping the LLM.",
            ["selector"],
            registry=self.registry,
        )
        self.upstream_errors = counter(
            "upstream_errors", "Calls to the upstream that broke, by kind.", "kind"
        )
        self.llm_tokens = counter(
            "llm_tokens", "Tokens that the upstream reported.", "selector", "version", "kind"
        )
        self.queue_depth = Gauge(
            "shotpick_queue_depth", "Selections waiting or running.", registry=self.registry
        )
        self.queue_capacity = Gauge(
            "shotpick_queue_capacity", "The depth at which 429 begins.", registry=self.registry
        )
        # A series that first appears at 1 shows no increase, and so would raise no alert.
        for kind in _ERRORS:
            self.errors.labels(kind)
        for result in ("hit", "miss"):
            self.cache.labels(result)
        for result in ("selected", "answered", "checked", "passed", "failed", "timed_out"):
            self.gateway.labels(result)
        for kind in ("unreachable", "timed_out", "cut_off"):
            self.upstream_errors.labels(kind)
        for name in selectors:
            self._out_of_scope.labels(name)
            self.reloads.labels(name, "failed")
            self._truncated.labels(name)
            self.records.labels(name, "dropped")
            self._feedback.labels(name, "knn")
            self._scores.labels(name, "knn")
            for kind in ("wiped", "rolled_back", "bundle"):
                self.mismatches.labels(name, kind)

    def selected(self, selection: Selection) -> None:
        name = selection.selector
        self._selections.labels(name, selection.stop_reason).inc()
        self._shots.labels(name).observe(len(selection.demonstrations))
        if selection.pool_distance is not None:
            self._distance.labels(name).observe(selection.pool_distance)
        if prediction := selection.prediction:
            self._confidence.labels(name).observe(prediction.confidence)
            if prediction.out_of_scope:
                self._out_of_scope.labels(name).inc()
        if selection.truncated:
            self._truncated.labels(name).inc()

    def scored(self, selector: str, version: str, score: float) -> None:
        self._feedback.labels(selector, version).inc()
        self._scores.labels(selector, version).inc(score)

    def answered(self, route: str, status: int, seconds: float, *, relayed: bool) -> None:
        self.requests.labels(route, status).inc()
        self.latency.labels(route).observe(seconds)
        if status >= 400 and route != "/readyz" and not relayed:
            kinds = {429: "overloaded", 503: "unavailable", 500: "internal"}
            self.errors.labels(kinds.get(status, "refused")).inc()

    def watch(self, served: Callable[[], Iterable[tuple[Selector, int, bool]]]) -> None:
        """Ask `served` at every scrape for each selector, its revision, and if its store is up."""
        self.registry.register(_Selectors(served))

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"shotpick_{name}", text, labels, registry=self.registry)

    def _histogram(self, name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(f"shotpick_{name}", text, labels, buckets=buckets, registry=self.registry)


class _Selectors(Collector):
    def __init__(self, served: Callable[[], Iterable[tuple[Selector, int, bool]]]) -> None:
        self._served = served

    def collect(self) -> Iterator[Metric]:
        def family(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"shotpick_{name}", text, labels=["selector", *labels])

        info = family(
            "selector_info", "1, with labels for what is served.", "version", "method", "device"
        )
        size = family("pool_size", "Examples in the pool.")
        revision = family("pool_revision", "The number of the latest edit applied.")
        store = family("store_up", "1 if the edit store answers.")
        for selector, latest, store_up in self._served():
            name, manifest = selector.name, selector.manifest
            info.add_metric([name, manifest.version, manifest.policy.method, selector.device], 1)
            size.add_metric([name], len(selector.pool))
            revision.add_metric([name], latest)
            store.add_metric([name], store_up)
        yield from (info, size, revision, store)
