"""Run folders around a given policy, for the runtime's tests."""

from unittest import mock

import numpy as np
from support import policy, task

from reqward import files, run_task
from reqward.deploy.folder import deployment
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RunFolder
from reqward.wrappers.factory import base_env


def trained_run(path, text, network):
    """Write the folder that training would leave, had it found this policy."""
    folder, parsed = RunFolder(path), task(text)
    files.write(folder.task, parsed.text)
    files.write(folder.policy, network.content)
    identity = {"name": "task", "task_sha256": digest(parsed.text), "seed": 0}
    folder.write(
        "run", identity | {"property_sha256": [], "steps": 1, "copy_sha256": digest(parsed.text)}
    )
    with base_env(parsed) as env:
        folder.write(
            "training",
            {
                "budget": 1,
                "violations": None,
                "repair": None,
                "deployment": deployment(parsed, network, env),
            },
        )
    return path


def proven_run(path, text, network):
    """Have `run_task` finish such a folder, without its evaluation and its report."""
    folder = RunFolder(trained_run(path, text, network))
    shares = {r.text: 1 for r in task(text).requirements}
    passed = {"environment": "", "requirements": shares, "rates": {"S": 1, "S+T": 1}}
    folder.write("episodes", {"eval": passed})
    with mock.patch.multiple("reqward.run.stages", _explain=mock.DEFAULT, _report=mock.DEFAULT):
        result = run_task(folder.task, out=path)
    assert result["verdict"] == "proven", result["proof"]
    return path


def wall_avoider():
    """A driver for reqward/SafeDriving-v0: it holds 1.5 m/s, and steers to the side with more
    room, counting each ray of the newest frame up to 2 m."""
    angles, newest = np.radians(np.linspace(-135, 135, 64)), 2 * 67
    weights, bias = np.zeros((65, 201)), np.zeros(65)
    weights[:, newest : newest + 65] = np.diag([-5.0] * 64 + [1.75])
    bias[:] = [-3.0] * 64 + [1.75]  # how far each ray is short of 2 m, and the speed
    steering = -0.35 * np.sin(angles) * (np.abs(angles) < np.pi / 2)
    return policy((weights, bias, "relu"), ([[*steering, 0], [0] * 64 + [-0.5]], [0, 0.75], "tanh"))


def in_doubt(runtime):
    """Return whether a guard's latest step needed more than the checks that every step has."""
    return bool(runtime._cells[runtime._watch.attention])
