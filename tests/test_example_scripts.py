import runpy
import sys

import pytest
from support import ROOT


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return [line.split()[-1] for line in capsys.readouterr().out.splitlines()]

    return run


def test_stable_baselines3_learns_the_shaped_task(printed):
    assert printed("with_sb3.py") == ["1.0", "proven"]


def test_a_single_file_loop_learns_it_too(printed):
    rates = list(map(float, printed("single_file_ppo.py")))
    assert rates[0] < 0.5
    assert rates[-1] > 0.9
