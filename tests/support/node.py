"""Runs OpenAI's SDK for Node."""

import json
import shutil
import subprocess
from pathlib import Path

from support.programs import program


def calls_from_node(folder, url, question, tools):
    """Install the SDK in a folder, and return what `calls.js` saw."""
    shutil.copytree(Path(__file__).parents[1] / "service/node", folder, dirs_exist_ok=True)
    install = [program("npm", "npm"), "install", "--silent", "--no-audit", "--ignore-scripts"]
    subprocess.run(install, cwd=folder, check=True)
    command = [program("node", "nodejs"), "calls.js", url, question, json.dumps(tools)]
    return json.loads(subprocess.check_output(command, cwd=folder, timeout=300))
