"""Runs the manual: its titled blocks are files, and its commands and programs must succeed."""

import re
import shlex
import subprocess
import sys

import pytest
from support import ROOT, cli

import reqward

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


# These pages build on each other's files; every other page stands alone.
CHAINED = ["index", "explain", "proofs", "tasks", "training", "tutorial", "usage", "verify"]
CHAINED += ["vnnlib"]
GROUPS = {"chained": [ROOT / "docs" / f"{name}.md" for name in CHAINED]}
GROUPS |= {
    page.stem: [page]
    for page in PAGES
    if page.stem not in CHAINED and BLOCK.search(page.read_text())
}


@pytest.mark.parametrize("group", GROUPS)
def test_every_example_runs(group, tmp_path):
    blocks = [block for page in GROUPS[group] for block in BLOCK.findall(page.read_text())]
    for _, title, text in blocks:
        if title:
            (tmp_path / title).write_text(text)
    examples = [(kind, text) for kind, title, text in blocks if not title]
    assert examples
    for kind, text in examples:
        if kind == "python":
            subprocess.run([sys.executable, "-c", text], cwd=tmp_path, check=True)
            continue
        for line in text.splitlines():
            done = cli(*shlex.split(line.removeprefix("$ reqward ")), cwd=tmp_path)
            assert done.returncode == 0, (line, done.stdout, done.stderr)


def test_links_lead_somewhere_and_the_public_names_are_covered():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
    api = (ROOT / "docs" / "api.md").read_text()
    assert sorted(re.findall(r"^::: reqward\.(\w+)$", api, re.MULTILINE)) == reqward.__all__
