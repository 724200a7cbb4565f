import re
import shutil
import subprocess
import sys

import pytest

from doc_pages import PAGES, blocks
from real_data import ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_python_examples_run(tmp_path, r9_file):
    shutil.copy(r9_file, tmp_path / "reads.pod5")
    code = blocks(ROOT / "docs/python.md", "python")
    printed = subprocess.check_output(
        [sys.executable, "-c", "".join(code)], cwd=tmp_path, text=True
    )
    lines = printed.splitlines()
    assert (lines[0].split()[:2], len(lines)) == (["True", "24"], 1 + 1 + 24 + 2)
    assert lines[-2:] == ["[('written', '')]"] * 2


def test_the_demo_prints_identity_and_speed_and_says_that_its_reads_are_simulated():
    command = [sys.executable, "-m", "porecall_models.demo", "--reads", "20"]
    printed = subprocess.check_output(command, text=True)
    assert float(re.search(r"identity: ([\d.]+)%", printed)[1]) > 85
    assert "samples/s" in printed
    assert "reads are simulated" in printed
