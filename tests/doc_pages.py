"""Finds the docs' pages and the commands in them."""

import re
import shlex

from real_data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for kind, text in fenced if kind == language]


def commands(page):
    """porecall's own, in their order, also where Compose runs them. Some end in `> FILE`."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    # A line with brackets or dots is a synopsis, and one with $labels a part of a script.
    typed = (line for line in lines if not re.search(r"\[|\.\.\.|\$labels", line))
    found = (re.search(r"(?:^|(?:-T|exec) server )(basecall-\w+[^&|#)]*)", line) for line in typed)
    return [" ".join(shlex.split(match[1])) for match in found if match]
