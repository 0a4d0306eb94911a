"""`shotpick demo --task traffic` goes from recorded calls to skipped ones."""

import re
import subprocess

import httpx

from support.servers import ADMIN, COMMAND, WRITABLE


def test_it_skips_calls_and_leaves_something_on_every_screen(tmp_path, monkeypatch):
    for name, value in WRITABLE.items():
        monkeypatch.setenv(name, value)
    command, said = [*COMMAND, "demo", "--task", "traffic", "--port", "0"], ""
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            while "Serving on" not in said:
                line = demo.stdout.readline()
                assert line, said
                said += line
            assert "mock" in said
            before, after = map(int, re.findall(r"(\d+) were answered without", said))
            assert before == 0 < 200 < after
            with httpx.Client(base_url=said.split()[-1], headers=ADMIN, trust_env=False) as http:
                assert http.get("/calls/summary").json()["total"]["skipped"] == after
                names = [one["name"] for one in http.get("/selectors").json()["selectors"]]
                name = next(name for name in names if "queue" in name)
                assert http.get(f"/selectors/{name}/proposals").json()["proposals"]
        finally:
            demo.terminate()
