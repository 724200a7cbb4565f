"""Finds the outside programs that tests run. `tests/install-tools.sh .venv-tools` installs them."""

import os
import shutil
import subprocess

import pytest

from real_data import ROOT

_FROM_CONDA = "docker-compose", "kubectl", "readfish-python"


def tool(name):
    """The program's path. A missing one fails the test, so that no check is silently lost.

    Outside CI, one that cannot be installed without micromamba skips the test.
    """
    folders = os.pathsep.join([str(ROOT / ".venv-tools" / "bin"), os.environ.get("PATH", "")])
    path = shutil.which(name, path=folders)
    if path is None and name in _FROM_CONDA and not os.environ.get("PORECALL_REQUIRE_TOOLS"):
        pytest.skip(f"{name} is missing: install micromamba, and run make test again")
    if path is None:
        pytest.fail(f"{name} is missing: run tests/install-tools.sh .venv-tools", pytrace=False)
    return path


def run_tool(name, *arguments, **options):
    """Run a program that must succeed. The result has its `stdout` and `stderr` as text."""
    command = [tool(name), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, f"{name} failed:\n{result.stderr}"
    return result
