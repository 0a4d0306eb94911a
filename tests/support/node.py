"""Runs programs that use SDKs for Node."""

import json
import shutil
import subprocess
from pathlib import Path

from support.programs import program


def run_in_node(folder, script, *arguments):
    """Install a script and its packages in a folder, and return the JSON that it prints."""
    script = Path(__file__).parents[1] / script
    shutil.copytree(script.parent, folder, dirs_exist_ok=True)
    install = [program("npm", "npm"), "install", "--silent", "--no-audit", "--ignore-scripts"]
    subprocess.run(install, cwd=folder, check=True)
    command = [program("node", "nodejs"), script.name, *arguments]
    return json.loads(subprocess.check_output(command, cwd=folder, timeout=300))


def calls_from_node(folder, url, question, tools):
    """Return what OpenAI's SDK for Node saw of its calls."""
    return run_in_node(folder, "service/node/calls.js", url, question, json.dumps(tools))
