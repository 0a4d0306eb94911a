"""The spans of a call through the gateway, as a collector on loopback gets them."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.servers import Server
from support.upstream import Upstream

CHAT, KEY = "/v1/chat/completions", "provider-key"


def test_spans_join_the_caller_s_trace_and_nothing_keeps_the_query_or_the_key(knn_bundle, tmp_path):
    trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    headers = {"traceparent": f"00-{trace}-{parent}-01", "Authorization": f"Bearer {KEY}"}
    asked = {"model": "m", "messages": [{"role": "user", "content": "dog secret"}]}
    with Upstream() as upstream, Upstream() as collector:
        options = ["--upstream", upstream.url, "--select-timeout", 30, "--every-call"]
        options += ["--log-level", "debug"]
        collector.answer = lambda heard: (200, {}, [])
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with Server(knn_bundle, *options, "--record", "--state-dir", tmp_path, env=env) as server:
            assert server.http.post(CHAT, json=asked, headers=headers).is_success
            server.process.terminate()
            server.process.wait()
            log = server.log
    exported = b"".join(heard.content for heard in collector.heard)
    found = ExportTraceServiceRequest.FromString(exported).resource_spans
    spans = {s.name: s for one in found for scope in one.scope_spans for s in scope.spans}
    root, stages = spans.pop(f"POST {CHAT}"), ("queue", "encode", "loop", "render", "upstream")
    assert (root.trace_id.hex(), root.parent_span_id.hex()) == (trace, parent)
    assert {name: span.parent_span_id for name, span in spans.items()} == {
        f"shotpick.{s}": root.span_id for s in stages
    }
    assert spans["shotpick.upstream"].span_id.hex() in upstream.heard[0].headers["traceparent"]
    told = {name: {a.key for a in span.attributes} for name, span in (spans | {"": root}).items()}
    assert {"url.path", "url.scheme", "http.request.method"} <= told[""]
    assert {"url.full", "server.address", "server.port"} <= told["shotpick.upstream"]
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*.sqlite*"))
    assert b"dog secret" in stored
    assert b"secret" not in exported + log.encode()
    assert KEY.encode() not in exported + log.encode() + stored
