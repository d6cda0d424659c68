"""Commands with no terminal, with streams that fail, and in places that cannot be written."""

import os
import subprocess
from xml.etree import ElementTree

import pytest
from support import HALVING, cli, linear_policy, reqward_command, saved

from reqward import InputError
from reqward.cli import _show_warning
from reqward.files import check_free
from reqward.report.charts import render, styled_axes
from reqward.verify.network.kernel import kernel


@pytest.fixture
def monitor(tmp_path):
    """A command that is quick to start. Its task is met if the `last` value is 0."""
    (folder := tmp_path / "tâche θ").mkdir()
    path = saved(folder / "t é.yaml", HALVING.replace("x", "θ").replace("neθt", "next"))

    def run(last, redirect="", **options):
        log = saved(folder / "l é.csv", "θ\n1\n" + f"{last}\n" * 6)
        command = [
            "sh",
            "-c",
            f'exec "$@" {redirect}',
            "sh",
            *reqward_command("monitor", path, log),
        ]
        return subprocess.run(command, **{"capture_output": "stdout" not in options} | options)

    return run


def test_the_status_is_the_verdict_even_if_nobody_reads_it(monitor):
    reader, writer = os.pipe()
    os.close(reader)
    done = monitor(0, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert monitor("oops", "<&- >&- 2>/dev/full").returncode == 2


def test_a_result_that_cannot_be_stored_is_an_error(monitor):
    done = monitor(0, ">/dev/full")
    assert (done.returncode, done.stderr.count(b"No space left")) == (2, 1)


NOISY = """
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class Noisy(PendulumEnv):
    def step(self, action):
        {}
        return super().step(action)

gym.register("Noisy-v0", Noisy, max_episode_steps=3)
"""


def replay_in(folder, statement, **options):
    """Run one episode of an environment that executes this statement in every step."""
    saved(folder / "noisy.py", NOISY.format(statement))
    path = saved(folder / "t.yaml", "env: noisy:Noisy-v0\nspecs: ['ensure obs[0] <= 2']")
    network = saved(folder / "p.onnx", linear_policy(0, 0, 0))
    command = reqward_command("replay", path, "--policy", network, "--seed", 0)
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, **options)


def test_an_environment_may_print_to_a_log_that_has_lost_its_reader(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = replay_in(tmp_path, "print('stepping')", stderr=writer)
    os.close(writer)
    assert (done.returncode, done.stdout.startswith(b"The episode of seed 0")) == (0, True)


def test_a_broken_pipe_within_an_environment_is_no_verdict(tmp_path):
    statement = "raise BrokenPipeError(32, 'Broken pipe')"
    done = replay_in(tmp_path, statement, stderr=subprocess.PIPE)
    assert (done.returncode, b"Broken pipe" in done.stderr) == (2, True)


def test_any_letter_can_be_printed_in_any_locale(monitor):
    done = monitor(0, "2>&-", env=os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"})
    assert (done.returncode, rb"ensure abs(\u03b8) <= 1.5" in done.stdout) == (0, True)


def test_control_characters_reach_neither_terminal_nor_chart(capsys):
    assert r"a\x1b[2J[bold]" in cli("examples", "a\x1b[2J[bold]").stderr
    _show_warning("\x1b[33mWARN: old\x1b[0m")
    assert capsys.readouterr().err == "warning: old\n"
    with styled_axes("<script>$\\frac$\x1b", "") as axes, pytest.warns(UserWarning, match="Glyph"):
        svg = render(axes, "svg")
    assert "<script>$\\frac$?" in ElementTree.fromstring(svg).itertext()


def test_an_output_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    with pytest.raises(InputError, match="nothing can be written in"):
        check_free(saved(tmp_path / "file", "") / "deeper" / "proof.json", overwrite=False)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="already exists"):
        check_free(tmp_path / "pipe", overwrite=True)


def test_a_solver_that_cannot_be_cached_is_used_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("REQWARD_CACHE", str(saved(tmp_path / "file", "")))
    monkeypatch.setattr(kernel, "compile", lambda: b"code")
    with pytest.warns(UserWarning, match="set REQWARD_CACHE"):
        assert kernel.object_code() == b"code"
