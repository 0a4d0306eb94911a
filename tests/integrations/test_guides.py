"""Each guide's commands run as they are written, from its first block to its last.

Training is cut short, and a provider's address leads to a mock. Docker and kubectl do not run.
"""

import json
import os
import re
import secrets
import shlex
import subprocess
from contextlib import ExitStack
from glob import glob
from pathlib import Path

import pandas as pd
import pytest

from shotpick import read_examples
from shotpick_cli.commands.demo import TICKETS
from support.pages import blocks
from support.quick_cli import FEW_STEPS
from support.redis_server import RedisServer
from support.rows import topic_rows, write_rows
from support.servers import Server, wait_for
from support.shop import shop_log
from support.upstream import Upstream, saying


class Reader:
    """Follows a guide. It keeps what the commands printed, and the servers that they started."""

    def __init__(self, cli, monkeypatch, stack, folder):
        self._cli, self._monkeypatch, self._stack, self._folder = cli, monkeypatch, stack, folder
        self.upstream = stack.enter_context(Upstream())
        self.printed, self.names, self.servers = "", {"quick": FEW_STEPS}, {}
        self._addresses = {"https://api.openai.com/v1": self.upstream.url}
        self.more = {}
        """Further options, by the command that gets them."""
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        monkeypatch.setenv("OPENAI_BASE_URL", self.upstream.url)

    def follow(self, guide, start=0, end=None):
        for language, text in blocks(f"docs/guides/{guide}.md", "sh|python")[start:end]:
            if language == "python":
                exec(self._here(text).replace("budget=400", "budget=20, **quick"), self.names)
            else:
                for line in text.replace("\\\n", " ").splitlines():
                    self._run(self._here(line).replace("--budget 400", "--budget 20"))

    def _here(self, text):
        for written, real in self._addresses.items():
            text = text.replace(written, real)
        return text

    def _run(self, line):
        program, *words = shlex.split(os.path.expandvars(line), comments=True)
        words = [path for word in words for path in ("*" in word and glob(word)) or [word]]
        if program == "export":
            name, _, value = words[0].partition("=")
            self._monkeypatch.setenv(name, secrets.token_hex(8) if "$(" in value else value)
        elif program == "redis-server":
            redis = self._stack.enter_context(RedisServer(self._folder, words))
            self._addresses["redis://127.0.0.1:6379"] = redis.url
        elif program == "shotpick" and words[0] == "serve":
            self._serve(words[1:])
        elif program == "shotpick":
            self.printed += self._cli(*words, *self.more.get(words[0], ()))
        elif program not in ("docker", "kubectl"):
            self.printed += subprocess.check_output(["bash", "-ec", line], text=True)

    def _serve(self, words):
        port, words = (words[-1], words[:-2]) if "--port" in words else ("8000", words)
        if port in self.servers:
            self.servers[port].process.terminate()
            self.servers[port].process.wait()
        paths = [Path(word).absolute() if Path(word).is_dir() else word for word in words]
        server = Server(
            *paths, "--state-dir", self._folder / f"state{port}", "--select-timeout", 30
        )
        self.servers[port] = self._stack.enter_context(server)
        self._addresses[f"http://127.0.0.1:{port}"] = server.url


@pytest.fixture
def reader(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield Reader(cli, monkeypatch, stack, tmp_path)


@pytest.fixture
def tiny(reader, encoder):
    """The same reader, building on the tests' tiny encoder."""
    reader.more = dict.fromkeys(("train", "index", "learn"), ("--encoder", encoder))
    return reader


def sheet(rows):
    return pd.DataFrame([{"text": row.input, "label": row.output} for row in rows])


def test_a_selector_from_a_sheet(reader, capsys):
    rows = read_examples(TICKETS)
    sheet(rows[:40]).to_excel("tickets.xlsx")
    sheet(rows[-3:]).to_excel("test.xlsx")
    reader.follow("sheet")
    for text in ("Input: text", "Winner:", "too few rows to tell", '"demonstrations":[{'):
        assert text in reader.printed
    assert "rarest" not in reader.printed  # A table is not masked.
    assert "The policy" in capsys.readouterr().out
    manifest = json.loads(Path("bundles/support/manifest.json").read_text())
    assert (0 < manifest["training"]["llm_calls"] <= 20, manifest["pool_size"]) == (True, 41)


def test_from_traffic_to_skipped_calls(tiny, capsys):
    topics = {"fruit": "billing", "animal": "shipping", "tool": "login", "city": "login"}
    tickets = {row.input: topics[row.output] for row in topic_rows(400)}

    def provide(heard):
        asked = heard.body.get("messages", [{"content": ""}])[-1]["content"]
        topic = tickets.get(asked.removeprefix("Ticket: "), "billing")
        return saying(json.dumps({"topic": topic}))(heard)

    tiny.upstream.answer, tiny.more["eval"] = provide, ["--llm-url", tiny.upstream.url]
    tiny.follow("traffic", 0, 2)
    assert [*map(tiny.names["topic_of"], tickets)] == [*tickets.values()]
    tiny.follow("traffic", 2, 4)
    tiny.follow("traffic", 1, 2)  # The gateway has a new port here.
    before, sent = len(tiny.upstream.heard), [*tickets][:40]
    assert [*map(tiny.names["topic_of"], sent)] == [tickets[text] for text in sent]
    assert len(tiny.upstream.heard) < before + 20
    tiny.follow("traffic", 4)
    assert "billing" in capsys.readouterr().out
    assert json.loads(Path("report/cheaper.json").read_text())["ways"][-1]["agreement"] > 0.5


def test_from_an_agent_s_logs(reader):
    write_rows(Path("agent-log.jsonl"), shop_log(40)[:30])
    write_rows(Path("agent-test.jsonl"), shop_log(40)[30:])
    reader.follow("agents")
    assert all(text in reader.printed for text in ("calls: find_order", "tools shown"))
    asked = [heard.body["messages"][0]["content"] for heard in reader.upstream.heard]
    assert ["calls: find_order" in text for text in asked] == [True, True]


def test_sql(tiny):
    pairs = [
        {
            "input": f"{asked} {name}{n}",
            "output": f"SELECT {selected} FROM {name}{n}",
            "context": f"{name}{n}(title, year)",
            "db": name,
        }
        for name in ("songs", "films", "books")
        for n in range(8)
        for asked, selected in (("How many", "count(*)"), ("Name the", "title"))
    ]
    write_rows(Path("pairs.jsonl"), pairs[:32])
    write_rows(Path("test.jsonl"), pairs[32:])
    tiny.follow("sql")
    assert "planes(model, seats)\n\nInput: How many planes" in tiny.printed
    assert '"output":"SELECT count(*)' in tiny.printed


def test_from_thirty_labels(tiny):
    tickets = sheet(read_examples(TICKETS)).sample(frac=1, random_state=0)
    tickets[:30].to_csv("seed.csv", index=False)
    tickets[30:60].to_csv("test.csv", index=False)
    tickets[60:]["text"].to_csv("queries.csv", index=False)
    Path("labels.txt").write_text("\n".join(tickets["label"].unique()))
    tiny.follow("labelling")
    assert tiny.servers["8000"].select("I was charged twice").json()["prediction"]


def test_a_gate_in_ci(tiny):
    sheet(topic_rows(150)).to_csv("examples.csv", index=False)
    sheet(topic_rows(60, seed=3)).to_csv("test.csv", index=False)
    main = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a"
    subprocess.run(
        f"{main} && git update-ref refs/remotes/origin/main HEAD", shell=True, check=True
    )
    sheet(topic_rows(200)).to_csv("examples.csv", index=False)
    tiny.follow("ci")
    assert "Passed." in tiny.printed
    (_, commands), (_, workflow) = blocks("docs/guides/ci.md", "sh|yaml")
    assert commands in re.sub(r"(?m)^ +", "", workflow)


def test_a_deployment(tiny, make_bundle):
    make_bundle(topic_rows(100), Path("bundles/support").absolute())
    tiny.follow("deployment")
    assert '{"ids":["late"],"pool_revision":1,' in tiny.printed
    assert '"id":"late"' in tiny.printed
    version = json.loads(Path("bundles/support/manifest.json").read_text())["version"]
    key = {"Authorization": f"Bearer {os.environ['SHOTPICK_API_KEY']}"}
    other = tiny.servers["8001"].http
    wait_for(lambda: other.get("/selectors/support", headers=key).json()["version"] == version)
