"""The examples in the README, and the integrations page, run as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from shotpick import read_examples
from shotpick_cli.commands.demo import TICKETS
from support.providers import Provider
from support.quick_cli import FEW_STEPS, QUICK_COMMAND
from support.rows import write_rows
from support.servers import Server, shotpick

REPO = Path(__file__).parents[2]
ADDRESS = "http://127.0.0.1:8000"
KEY = "the admin key"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (REPO / page).read_text(), re.S)
    assert found
    return found


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A folder as `make run` leaves it, but for a bundle that took no training."""
    folder, rows = tmp_path_factory.mktemp("readme"), read_examples(TICKETS)
    assert shotpick("index", TICKETS, "--out", folder / "bundles/demo").returncode == 0
    for name, part in (("tickets.xlsx", rows[:40]), ("test.xlsx", rows[-3:])):
        pd.DataFrame([{"text": e.input, "label": e.output} for e in part]).to_excel(folder / name)
    with Server(folder / "bundles/demo", "--record", "--admin-key", KEY) as server:
        yield folder, server.url


def test_shell_examples(demo):
    folder, url = demo
    pages = blocks("docs/getting-started.md", "sh") + blocks("README.md", "sh")
    script = "".join(block for block in pages if "make " not in block)
    script = re.sub(r"--budget \d+", "--budget 20", script).replace(ADDRESS, url)
    script = re.sub(r"(?m)^shotpick serve (\S+).*", r"shotpick select \1 hello", script)
    script = f'shotpick() {{ {shlex.join(QUICK_COMMAND)} "$@"; }}\n{script}'
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Task: label, 8 labels" in done.stderr
    for text in ("Input: text", "too few rows to tell", '"demonstrations":[{'):
        assert text in done.stdout
    trained = done.stdout.partition("Wrote bundles/support")[0]
    assert all(word in trained for word in ("Winner:", "knn", "shots", "LLM calls", "tokens"))
    manifest = json.loads((folder / "bundles/support/manifest.json").read_text())
    assert 0 < manifest["training"]["llm_calls"] <= 20
    assert (folder / "report/report.html").exists()
    with Server(folder / "bundles/support", "--try-query", "it's down") as server:
        assert server.select("I was charged twice").json()["demonstrations"]
        assert f"curl {server.url}/select" in server.log


@pytest.mark.parametrize("page", ["docs/prediction.md", "docs/sql.md"])
def test_pages_that_go_from_files_to_a_server(page, cli, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tickets = [{"text": e.input, "label": e.output} for e in read_examples(TICKETS)]
    tickets = pd.DataFrame(tickets).sample(frac=1, random_state=0)
    tickets[:30].to_csv("seed.csv", index=False)
    tickets[30:60].to_csv("test.csv", index=False)
    tickets[60:]["text"].to_csv("queries.csv", index=False)
    Path("labels.txt").write_text("\n".join(tickets["label"].unique()))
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
    for line in "".join(blocks(page, "sh")).splitlines():
        _, command, *options = shlex.split(line)
        if command != "serve":
            cli(command, *options, *["--encoder", encoder] * (command in ("train", "index")))
    assert Path("report/report.html").exists()
    with Server(tmp_path / options[0]) as server:
        found = server.select("How many songs3").json()
    assert found["prediction"] if "prediction" in page else found["demonstrations"][0]["context"]


def test_getting_started_in_python(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo[0])
    exec(
        "".join(blocks("docs/getting-started.md", "python")).replace(
            "budget=400", "budget=20, **quick"
        ),
        {"quick": FEW_STEPS},
    )
    assert "The policy" in capsys.readouterr().out
    with Server(demo[0] / "bundles/support") as server:
        assert server.http.get("/selectors/support").json()["pool_size"] == 41


def test_the_agents_page_against_the_tools_demo(tmp_path, monkeypatch, capsys):
    call = {"name": "set_lights", "arguments": {}}
    with (
        Server(
            "--task", "tools", "--out", tmp_path / "b", subcommand="demo", command=QUICK_COMMAND
        ) as server,
        Provider(answer=lambda body: call) as mock,
    ):
        for provider, url in (("OPENAI", mock.url), ("ANTHROPIC", mock.url.removesuffix("/v1"))):
            monkeypatch.setenv(f"{provider}_BASE_URL", url)
            monkeypatch.setenv(f"{provider}_API_KEY", "key")
        exec("".join(blocks("docs/agents.md", "python")).replace(ADDRESS, server.url), {})
    assert capsys.readouterr().out.count("set_lights") == 2
    assert mock.requests[0][1]["messages"][-4]["tool_calls"][0]["function"]["name"] == "set_lights"


@pytest.mark.parametrize("page", ["README.md", "docs/integrations.md"])
def test_python_examples(demo, page, monkeypatch, capsys):
    (folder, url), names = demo, {}
    monkeypatch.chdir(folder)
    for block in blocks(page, "python"):
        exec(block.replace(ADDRESS, url), names)
        assert "print(" not in block or "billing" in capsys.readouterr().out


def test_the_production_page(demo):
    exec("".join(blocks("docs/production.md", "python")).replace(ADDRESS, demo[1]), names := {})
    client = names["client"]
    assert client.traffic()["weights"]["knn"] == pytest.approx(0.1)
    assert client.select("parcel at customs").demonstrations[-1].input.endswith("at customs")


def test_links_between_pages_lead_somewhere():
    for page in [REPO / "README.md", *REPO.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
