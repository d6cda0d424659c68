"""Builds and drives a controller that was exported as C."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

HARNESSES = Path(__file__).parent / "deploy" / "c"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZED = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
CORTEX_M4 = [
    "arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16",
]  # fmt: skip
EMULATOR = ["qemu-system-arm", "-M", "mps2-an386", "-nographic", "-nic", "none", "-semihosting"]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"it needs {programs}")


def build(folder, out, *command):
    """`command` is a compiler, with its options and any further sources."""
    done = subprocess.run(
        [*command, "-I", folder, folder / "controller.c", "-o", folder / out],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return folder / out


def firmware(folder, main, *options):
    sources = [HARNESSES / "cortex_m4.c", main]
    layout = "-Wl,--section-start=.vectors=0,-Ttext=0x100,--entry=0,--undefined=vectors"
    return build(
        folder, "m4.elf", *CORTEX_M4, *STRICT, "-O2", "-nostartfiles", layout, *options, *sources
    )


def sizes(folder):
    header = (folder / "controller.h").read_text()
    return [
        int(re.search(rf"CONTROLLER_{n} (\d+)", header)[1]) for n in ("OBSERVATIONS", "ACTIONS")
    ]


def replayed(program, observations):
    """Take (episode, step, item), and return the alarms and the actions."""
    rows = np.asarray(observations, np.float32)
    command = [program, str(rows.shape[1])]
    done = subprocess.run(command, input=rows.tobytes(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    results = np.frombuffer(done.stdout, np.float32).reshape(*rows.shape[:2], -1)
    return results[..., 0].astype(int), results[..., 1:]


class Compiled:
    def __init__(self, folder):
        self.library = ctypes.CDLL(build(folder, "c.so", "gcc", *STRICT, "-O2", "-shared", "-fPIC"))
        self._state, self._actions = ctypes.create_string_buffer(1 << 16), sizes(folder)[1]
        self.reset()

    def reset(self):
        self.library.controller_reset(self._state)

    def step(self, obs):
        """Return the alarm and the action."""
        given = None if obs is None else np.ascontiguousarray(obs, np.float32).ctypes
        action = np.zeros(self._actions, np.float32)
        return self.library.controller_step(self._state, given, action.ctypes), action
