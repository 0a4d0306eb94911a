"""What operators rely on: logs, metrics, the dashboard, the alerts and the API's schema."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import program
from support.servers import WRITABLE, Server, wait_for

MONITORING = Path(__file__).parents[2] / "docker" / "monitoring"


@pytest.fixture(scope="module")
def server(trained_bundle, tmp_path_factory):
    # A copy, since a purge rewrites it.
    own = shutil.copytree(trained_bundle, tmp_path_factory.mktemp("own") / trained_bundle.name)
    state = tmp_path_factory.mktemp("state")
    with Server(own, "--state-dir", state, env=WRITABLE) as server:
        yield server


def test_logs_are_json_with_request_ids_and_no_query_text(server):
    body = {"query": "dog secret"}
    answer = server.http.post("/select", json=body, headers={"X-Request-ID": "trace-1"})
    assert answer.headers["X-Request-ID"] == "trace-1"
    stages = re.findall(r"(\w+);dur=", answer.headers["Server-Timing"])
    assert stages == ["queue", "encode", "loop", "render", "total"]
    odd = server.http.post("/select", json={"secret": 1}, headers={"X-Request-ID": 'a" b'})
    wait_for(lambda: odd.headers["X-Request-ID"] in server.log)
    lines = [line for line in server.log.splitlines() if not line.startswith("Serving")]
    by_id = {entry.get("request_id"): entry for entry in map(json.loads, lines)}
    assert (by_id["trace-1"]["route"], by_id["trace-1"]["status"]) == ("/select", 200)
    assert "secret" not in server.log


@pytest.mark.parametrize("file", ["dashboard.json", "alerts.yml"])
def test_every_metric_that_monitoring_names_exists(server, file):
    server.select("dog cat")
    served = set(re.findall(r"^\w+", server.http.get("/metrics").text, re.MULTILINE))
    named = set(re.findall(r"\b(?:shotpick|process)_\w+", (MONITORING / file).read_text()))
    served |= {*re.findall(r"^# TYPE (\w+) gauge", server.http.get("/metrics").text, re.MULTILINE)}
    assert len(named) > 5
    assert named - served == set()


def test_promtool_accepts_the_rules_and_the_dashboard_s_queries(server, tmp_path):
    promtool = program("promtool", "prometheus")
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"q{i}", "expr": query.replace("$__rate_interval", "5m")}
        for i, query in enumerate(queries)
    ]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    subprocess.run([promtool, "check", "rules", tmp_path / "rules.yml"], check=True)
    subprocess.run([promtool, "check", "config", MONITORING / "prometheus.yml"], check=True)
    subprocess.run([promtool, "test", "rules", Path(__file__).with_name("alerts.yml")], check=True)
    metrics = server.http.get("/metrics").content
    subprocess.run([promtool, "check", "metrics"], input=metrics, check=True)


def test_schemathesis_finds_no_server_error(server, tmp_path):
    key = WRITABLE["SHOTPICK_ADMIN_KEY"]
    # A real name gets past the 404, and a revision in the future is rightly answered with 503.
    (tmp_path / "schemathesis.toml").write_text(
        'hooks = "hooks.py"\n[parameters]\n"path.name" = "learned"\n'
    )
    (tmp_path / "hooks.py").write_text(
        "import schemathesis\n"
        "@schemathesis.hook\n"
        "def before_load_schema(context, raw_schema):\n"
        "    del raw_schema['components']['schemas']['SelectRequest']"
        "['properties']['min_revision']\n"
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks", "not_a_server_error,response_schema_conformance", "--seed", "1"]
    command += ["--max-examples", "12", "--header", f"Authorization: Bearer {key}"]
    command += ["--phases", "examples,coverage,fuzzing"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Traceback" not in server.log
