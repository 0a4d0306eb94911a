"""The examples in the README, and the integrations page, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shotpick import read_examples
from shotpick_cli.demo import TICKETS
from support.servers import Server, shotpick

REPO = Path(__file__).parents[2]
ADDRESS = "http://127.0.0.1:8000"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (REPO / page).read_text(), re.S)
    assert found
    return found


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A folder as `make run` leaves it, but for a bundle that took no training."""
    folder, rows = tmp_path_factory.mktemp("readme"), read_examples(TICKETS)
    assert shotpick("index", TICKETS, "--out", folder / "bundles/demo").returncode == 0
    for name, part in (("tickets.csv", rows[:40]), ("test.csv", rows[-3:])):
        (folder / name).write_text(
            "text\tlabel\n" + "".join(f"{e.input}\t{e.output}\n" for e in part)
        )
    with Server(folder / "bundles/demo") as server:
        yield folder, server.url


def test_shell_examples(demo):
    folder, url = demo
    script = "".join(block for block in blocks("README.md", "sh") if "make " not in block)
    script = re.sub(r"--budget \d+", "--budget 20", script).replace(ADDRESS, url)
    script = re.sub(r"(?m)^shotpick serve (\S+).*", r"shotpick select \1 hello", script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert '"demonstrations":[{' in done.stdout
    assert (folder / "report/report.html").exists()
    assert len((folder / "prompts.jsonl").read_text().splitlines()) == 3


@pytest.mark.parametrize("page", ["README.md", "docs/integrations.md"])
def test_python_examples(demo, page, monkeypatch, capsys):
    folder, url = demo
    monkeypatch.chdir(folder)
    for block in blocks(page, "python"):
        exec(block.replace(ADDRESS, url), {})
        assert "print(" not in block or "billing" in capsys.readouterr().out


def test_links_between_pages_lead_somewhere():
    for page in [REPO / "README.md", *REPO.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
