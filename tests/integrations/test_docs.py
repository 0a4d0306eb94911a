"""The README's and the reference's examples run, links lead somewhere, and tables are current."""

import re
import shutil
import subprocess
import sys

import pytest

from shotpick.reading import as_examples
from shotpick_cli.commands.demo import TICKETS
from support.pages import REPO, blocks
from support.providers import Provider
from support.quick_cli import QUICK_COMMAND
from support.servers import Server, shotpick

ADDRESS = "http://127.0.0.1:8000"
KEY = "the admin key"
PAGES = sorted([*REPO.glob("*.md"), *REPO.glob("docs/**/*.md")])


def python_in(page, url):
    return [text.replace(ADDRESS, url) for _, text in blocks(page, "python")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A folder as `make run` leaves it, but for a bundle that took no training."""
    folder = tmp_path_factory.mktemp("readme")
    assert shotpick("index", TICKETS, "--out", folder / "bundles/demo").returncode == 0
    options = "--record", "--admin-key", KEY, "--try-query", "it's down"
    with Server(folder / "bundles/demo", *options) as server:
        assert f"curl {server.url}/select" in server.log
        yield folder, server.url


def test_the_readme_s_request(demo):
    command = blocks("README.md", "sh")[1][1].replace(ADDRESS, demo[1])
    assert '"output":"billing"' in subprocess.check_output(command, shell=True, text=True)


def test_the_conversations_page_against_the_tools_demo(tmp_path, monkeypatch, capsys):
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
        exec("".join(python_in("docs/reference/conversations.md", server.url)), {})
    assert capsys.readouterr().out.count("set_lights") == 2
    assert mock.requests[0][1]["messages"][-4]["tool_calls"][0]["function"]["name"] == "set_lights"


@pytest.mark.parametrize("page", ["README.md", "docs/reference/integrations.md"])
def test_python_examples(demo, page, monkeypatch, capsys):
    (folder, url), names = demo, {}
    monkeypatch.chdir(folder)
    for block in python_in(page, url):
        exec(block, names)
        assert "print(" not in block or "billing" in capsys.readouterr().out


def test_the_production_page(demo):
    exec("".join(python_in("docs/reference/production.md", demo[1])), names := {})
    client = names["client"]
    assert client.traffic()["weights"]["knn"] == pytest.approx(0.1)
    assert client.select("parcel at customs").demonstrations[-1].input.endswith("at customs")


def test_the_masking_page_shows_what_masking_does():
    before, after = blocks("docs/reference/privacy.md", "text")[0][1].splitlines()
    turns = [{"role": "user", "content": before}, {"role": "assistant", "content": "Done."}]
    assert next(iter(as_examples([{"messages": turns}]))).input == after


def test_every_link_and_anchor_leads_somewhere_and_every_page_is_linked():
    broken, linked = [], set()
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked.add(path := (page.parent / target).resolve() if target else page)
            if not path.exists() or (anchor and anchor not in anchors_of(path)):
                broken.append((page.name, target, anchor))
    assert broken == []
    assert {page.name for page in {*PAGES} - linked} <= {"README.md", "CONTRIBUTING.md"}


def anchors_of(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text().lower())
    return [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_generated_parts_are_current(tmp_path):
    """`make docs` brings them up to date."""
    for folder in ("docs", "benchmarks", "tests/support"):
        shutil.copytree(REPO / folder, tmp_path / folder)
    # In this process, the scripts' modules would stay imported for all later tests.
    for script in ("docs/options.py", "benchmarks/publish.py"):
        subprocess.run([sys.executable, tmp_path / script], check=True)
    for page in REPO.glob("docs/**/*.md"):
        assert (tmp_path / page.relative_to(REPO)).read_text() == page.read_text()


def test_every_benchmark_that_a_page_names_exists():
    targets = re.findall(r"(?m)^(benchmark-[a-z]+):", (REPO / "Makefile").read_text())
    named = {name for page in PAGES for name in re.findall(r"benchmark-[a-z]+", page.read_text())}
    assert named == {*targets}
