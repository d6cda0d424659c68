"""Ten times the size is at most about ten times the work, which is counted in lines run."""

import importlib
import sys

import pytest
from support import ROOT, Scripted, task

import reqward
from reqward import Machine, shape
from reqward.cli.app import app
from reqward.deploy.recorder import Recorder
from reqward.machines.faults import faults
from reqward.report.diagram import diagram
from reqward.reward.methods import REWARDS


def lines(job):
    count = 0

    def note(*_):
        nonlocal count
        count += 1
        return note

    before = sys.gettrace()
    sys.settrace(note)
    try:
        job()
    finally:
        sys.settrace(before)
    return count


def check_linear(prepare, size):
    prepare(2)()  # imports and caches are not counted
    assert lines(prepare(10 * size)) < 12 * lines(prepare(size))


def test_a_log_file_is_named_without_trying_all_the_earlier_ones(tmp_path):
    def prepare(episodes):
        def record():
            recorder = Recorder(tmp_path / f"{episodes}.csv", ["x"], 1)
            for _ in range(episodes):
                recorder.next_episode()
                recorder.write([0.0], [0.0], "")
            recorder.close()
            assert recorder.path.name == f"{episodes}-{episodes}.csv"

        return record

    check_linear(prepare, 10)


@pytest.mark.parametrize("job", [diagram, faults])
def test_machine_states(job):
    def prepare(count):
        states = {
            n: [{"when": "A", "to": n + 1 if n < count else "success"}] for n in range(1, count + 1)
        }
        machine = Machine(states)
        return lambda: job(machine)

    check_linear(prepare, 20)


@pytest.mark.parametrize("method", REWARDS)
def test_the_horizon_of_shaping(method):
    def prepare(horizon):
        text = f"""
            horizon: {horizon}
            variables: {{x: {{fn: "obs[0]", min: -2, max: 2}}}}
            specs: [ensure x < 1, conquer x > 0, encourage x > prev(x)]
        """
        env = shape(Scripted([0.5] * (horizon + 1)), task(text), method)
        env.reset()
        return lambda: [env.step([0.0]) for _ in range(horizon)]

    check_linear(prepare, 20)


def test_every_command_and_public_function_is_timed(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    interface = importlib.import_module("interface")
    commands = {f"explain {name}" for name in app.commands["explain"].commands}
    commands |= app.commands.keys() - {"explain"}
    assert {job.command for job in interface.JOBS} - {""} == commands
    assert {job.function for job in interface.JOBS} - {""} == {*reqward.__all__} - interface.NO_WORK
