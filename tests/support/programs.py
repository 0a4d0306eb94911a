"""Programs that some tests need. CI must have them; elsewhere their absence is a skip."""

import os
import shutil

import pytest


def program(name, package):
    path = shutil.which(name)
    if path is None:
        message = f"{name} is not installed (Debian: apt-get install {package})"
        pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)
    return path
