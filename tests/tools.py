"""Finds the outside programs that tests run. `tests/install-tools.sh .venv-tools` installs them."""

import os
import shutil
import subprocess

import pytest

from real_data import ROOT


def tool(name):
    """The program's path. A missing program fails the test, so that no check is silently lost."""
    folders = os.pathsep.join([str(ROOT / ".venv-tools" / "bin"), os.environ.get("PATH", "")])
    path = shutil.which(name, path=folders)
    if path is None:
        pytest.fail(f"{name} is missing: run tests/install-tools.sh .venv-tools", pytrace=False)
    return path


def run_tool(name, *arguments, **options):
    """Run a program that must succeed. The result has its `stdout` and `stderr` as text."""
    command = [tool(name), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, f"{name} failed:\n{result.stderr}"
    return result
