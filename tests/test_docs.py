"""Runs the manual: its titled blocks are files, and its commands and programs must succeed."""

import re
import shlex
import subprocess
import sys

from support import ROOT, cli

import reqward

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def test_every_example_runs(tmp_path):
    blocks = [block for page in PAGES for block in BLOCK.findall(page.read_text())]
    for _, title, text in blocks:
        if title:
            (tmp_path / title).write_text(text)
    examples = [(kind, text) for kind, title, text in blocks if not title]
    assert len(examples) >= 6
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
    usage = (ROOT / "docs" / "usage.md").read_text()
    assert [name for name in reqward.__all__ if name not in usage] == []
