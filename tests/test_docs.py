"""Runs the manual: its titled blocks are files, and its commands and programs must succeed.

In a `console` block, the lines after a command are what it prints, and `...` stands for any lines.
"""

import re
import shlex
import subprocess
import sys

import pytest
from support import ROOT, cli

import reqward

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.+)\n((?:[^$].*\n)*)", re.MULTILINE)
VARYING = re.compile(r"(?<=, in )[\d.]+(?= s)|(?<=holds from step )\d+")  # by load and processor

# These pages build on each other's files; every other page stands alone.
CHAINED = ["index", "explain", "proofs", "tasks", "training", "tutorial", "usage", "verify"]
CHAINED += ["vnnlib"]
GROUPS = {"chained": [ROOT / "docs" / f"{name}.md" for name in CHAINED]}
GROUPS |= {
    page.stem: [page]
    for page in PAGES
    if page.stem not in CHAINED and BLOCK.search(page.read_text())
}


def run(command, folder):
    program, *arguments = shlex.split(command)
    if program == "reqward":
        return cli(*arguments, cwd=folder)
    return subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)


def is_printed(shown, printed):
    parts = map(re.escape, VARYING.sub("N", shown).split("...\n"))
    return re.fullmatch("(?:.*\n)*".join(parts), VARYING.sub("N", printed)) is not None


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
        assert (kind, text[:2]) == ("console", "$ "), text
        for command, shown in COMMAND.findall(text):
            done = run(command, tmp_path)
            assert done.returncode == 0, (command, done.stdout, done.stderr)
            assert not shown or is_printed(shown, done.stdout), (command, done.stdout)


def test_links_lead_somewhere_and_the_public_names_are_covered():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
    api = (ROOT / "docs" / "api.md").read_text()
    assert sorted(re.findall(r"^::: reqward\.(\w+)$", api, re.MULTILINE)) == reqward.__all__


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_the_modules_and_files_that_a_page_names_exist(page):
    text, source = (ROOT / "docs" / page).read_text(), ROOT / "src" / "reqward"
    packages = {path.stem for path in source.iterdir()}
    modules = re.findall(r"`([a-z]\w*(?:\.\w+)+)`", text)
    paths = [source / name.replace(".", "/") for name in modules if name.split(".")[0] in packages]
    missing = [path for path in paths if not (path.is_dir() or path.with_suffix(".py").exists())]
    for name in re.findall(r"`([\w/]+\.(?:py|c))`", text):
        if not ((ROOT if name.startswith("tests/") else source) / name).exists():
            missing.append(name)
    assert missing == []
