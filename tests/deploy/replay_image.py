"""Replays a Dockerfile's COPY, RUN, ENV and start command in an empty folder, without Docker.

It shows that the commands work, not that the image builds: the base image, the user and the
health check are left out. Usage: replay_image.py DOCKERFILE BUNDLE
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

REPO = Path(__file__).parents[2]
CONTEXT = [line[1:] for line in (REPO / ".dockerignore").read_text().split() if line[0] == "!"]
TICKETS = REPO / "cli/shotpick_cli/demo_data/tickets.jsonl"


def replay(dockerfile, root):
    """Returns the image's environment, entry point and default arguments."""
    text = re.sub(r"(?<=[\s=])/(?=src|opt|state|cache|bundles)", f"{root}/", dockerfile.read_text())
    environment, start = dict(os.environ), {}
    for line in text.replace("\\\n", " ").splitlines():
        step, _, rest = line.partition(" ")
        if step == "WORKDIR":
            (folder := Path(rest)).mkdir()
        elif step == "COPY" and not rest.startswith("--from"):
            for name in CONTEXT if rest == ". ." else rest.split()[:1]:
                subprocess.run(["cp", "-r", REPO / name, folder], check=True)
        elif step == "RUN" and not rest.startswith("apt-get"):  # That would change this machine.
            subprocess.run(
                rest.replace("-o 10001 -g 10001", ""), shell=True, check=True, cwd=folder
            )
        elif step == "ENV":
            environment |= dict(os.path.expandvars(w).split("=", 1) for w in shlex.split(rest))
        elif step in ("ENTRYPOINT", "CMD"):
            start[step] = json.loads(rest)
    shutil.rmtree(folder)  # The last stage has no source.
    return environment, start["ENTRYPOINT"], start["CMD"]


def check_serving(command, environment):
    environment = environment | {"SHOTPICK_HOST": "127.0.0.1", "SHOTPICK_PORT": "0"}
    if environment.get("SHOTPICK_DEVICE") == "cuda" and not shutil.which("nvidia-smi"):
        refused = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert "cannot use cuda: FAISS sees no GPU" in refused.stderr, refused.stderr
        print("There is no GPU, and the server says so. Serving on the CPU with the GPU wheels.")
        environment["SHOTPICK_DEVICE"] = "auto"
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            body = {"query": "Is the site down?"}
            assert httpx.post(f"{url}/select", json=body, trust_env=False).json()["demonstrations"]
        finally:
            server.terminate()
    assert server.returncode == 0


def main(dockerfile, bundle):
    with tempfile.TemporaryDirectory() as root:
        environment, entry, arguments = replay(Path(dockerfile), root)
        if arguments == ["serve"]:
            assert not list(Path(root).glob("opt/shotpick/lib/*/site-packages/torch"))
            shutil.copytree(bundle, environment["SHOTPICK_BUNDLES"])
            check_serving([*entry, *arguments], environment)
        else:
            train = ["train", TICKETS, "--out", f"{root}/bundles/default", "--budget", "20"]
            train += ["--llm", "hf:HuggingFaceTB/SmolLM2-135M-Instruct"]
            subprocess.run([*entry, *train], env=environment, check=True)
    print(f"{dockerfile}: its commands work")


if __name__ == "__main__":
    main(*sys.argv[1:])
