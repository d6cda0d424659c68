"""What a step of each planning environment costs.

Set IRL_GYM_PYTHON to an interpreter that has irl-gym and Gymnasium 0.29.1 to time it alongside.
"""

import contextlib
import copy
import os
import statistics
import subprocess
import sys
import time

from common import ONE_THREAD, machine, table

ROUNDS, SECONDS = 5, 0.1
SPEEDS = {"mode": "velocity", "is_joint": True, "is_relative": False, "pollinate": True}
ARMS = ("TL", "ML", "BL", "TR", "MR", "BR")
# irl-gym cannot build Stickbug without these. They are its sample's, and our defaults.
ROBOT = {
    "render": "none",
    "base": {"pose": [1.35, -2, 0, 0], "mem_offset": [0, 0.25, 0]},
    "support": {
        "num_arms": 6,
        "support_height": 2,
        "buffer": 0.1,
        "joint_rest": [-2.35, 2.35],
        "max_speed": {"v": 0.1, "w": 0.1},
        "joint_constraints": {
            name: {"min": -limit, "max": limit}
            for name, limit in {"th1": 2.9, "th2": 2.9, "yaw": 1.57, "pitch": 1.57}.items()
        },
    },
    "orchard": {"offset": [2, -5, 0], "num_rows": 1, "is_double": False, "spacing": 2},
    "row": {"size": [1, 10, 0.25]},
    "plant": {  # 220 flowers, so that both sides have as many
        "plant": {"height": 2, "radius": 0.5, "is_type": "cylinder"},
        "cluster": {
            "num_clusters": 3,
            "random_num": False,
            "cluster": {"num_flowers": 3, "random_num": False, "radius": 0.2},
        },
        "flower": {
            "num_flowers": 13,
            "random_num": False,
            "flower": {
                "pollination_params": {"type": "radius", "radius": 0.01, "probability": 0.9}
            },
        },
    },
    "observation": {"type": "camera", "camera": {"distance": 1.5, "spread": [0.5, 0.2]}},
}


def sway(way):
    """Return an action that moves the base and every joint, and pollinates with every arm."""
    return {
        "base": {"mode": "velocity", "command": [0, 0.5 * way, 0]},
        "arms": {name: SPEEDS | {"command": [0, 0] + [0.05 * way] * 5} for name in ARMS},
    }


# Each one's params, and a round of actions that leads nowhere: in irl-gym's form, and in ours.
CASES = {
    "GridWorld": ({}, [0, 1, 2, 3], [0, 1, 2, 3]),
    "GridTunnel": ({}, [0, 1, 2, 3], [0, 1, 2, 3]),
    "Sailing": ({}, [1] * 8, [2] * 8),
    "SailingBR": ({}, [1] * 8, [2] * 8),
    "Stickbug": (
        ROBOT,
        [sway(1), sway(-1)],
        [[0, w, 0] + ([w] * 5 + [1]) * 6 for w in (0.5, -0.5)],
    ),
}


def cost(env, step, actions):
    """Microseconds of CPU time per step, over rounds that double until the time is spent."""
    env.reset(options={})
    rounds, started = 0, time.process_time()
    while (spent := time.process_time() - started) < SECONDS:
        for action in actions * (more := max(rounds, 1)):
            step(action)
        rounds += more
    return spent / (rounds * len(actions)) * 1e6


def original(module, name):
    """Time a class that has irl-gym's interface."""
    params, actions, _ = CASES[name]
    env = getattr(module, f"{name}Env")(seed=0, params=copy.deepcopy(params))
    return cost(env, env.step, actions)


def ours(name):
    import gymnasium as gym

    from reqward.compat.irl_gym import envs

    params, _, actions = CASES[name]
    env = gym.make(f"reqward/{name}-v0", seed=0, params=params).unwrapped
    state = env.get_state()
    simulated = cost(env, lambda action: env.simulate(state, action), actions)
    return [simulated, cost(env, env.step, actions), original(envs, name)]


def peer():
    """Answer each name on standard input with a time."""
    answers, sys.stdout = sys.stdout, sys.stderr  # irl-gym logs to standard output
    from irl_gym import envs

    for line in sys.stdin:
        print(original(envs, line.strip()), file=answers, flush=True)


def main():
    python, rows = os.environ.get("IRL_GYM_PYTHON"), []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    settings = os.environ | ONE_THREAD | {"MPLBACKEND": "Agg"}
    command = [python, __file__, "peer"]
    other = python and subprocess.Popen(command, env=settings, text=True, **pipes)

    def theirs(name):
        print(name, file=other.stdin, flush=True)
        return float(other.stdout.readline())

    with other or contextlib.nullcontext():
        for name in CASES:
            rounds = [ours(name) + ([theirs(name)] if other else []) for _ in range(ROUNDS)]
            times = [statistics.median(column) for column in zip(*rounds, strict=True)]
            ratios = [f"{times[3] / mine:.0f}" for mine in times[1:3]] if other else [""] * 3
            rows.append([name, *(f"{value:,.1f}" for value in times), *ratios])
    print(machine(), "\n")
    header = ["µs per step", "`simulate`", "`step`", "`step` in compat", "irl-gym"]
    table([*header, "Times faster", "In compat"], rows)


if __name__ == "__main__":
    peer() if sys.argv[1:] else main()
