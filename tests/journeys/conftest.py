"""Each journey uses Reqward as a new user would: from the built wheel, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT


class User:
    """Someone in an empty folder, with the wheel installed."""

    def __init__(self, site, folder):
        self.site, self.folder = site, folder

    def write(self, name, text):
        (path := self.folder / name).write_text(text)
        return path

    def reqward(self, *args, status=0):
        done = self._run([self.site / "bin" / "reqward", *args], status)
        done.json = json.loads(done.stdout) if "--json" in args and done.stdout else None
        return done

    def python(self, script, status=0):
        return self._run([sys.executable, self.write("script.py", script)], status)

    def _run(self, command, status):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (self.site, self.folder)))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, (done.stdout, done.stderr)
        assert "Traceback" not in done.stderr, done.stderr
        return done


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder into which pip has built and installed the wheel."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    left_out = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "src", source / "src", ignore=left_out)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", *offline]
    subprocess.run([*pip, "--target", site, source], check=True, capture_output=True)
    shutil.rmtree(source)
    return site


@pytest.fixture
def user(site, tmp_path):
    return User(site, tmp_path)
