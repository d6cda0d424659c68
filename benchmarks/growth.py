"""What each job costs at its usual size and at ten times that: python benchmarks/growth.py

A job is prepared and run once, to load its libraries, and then measured at both sizes in this
process: its CPU time, and how far it raises the resident memory (which needs Linux). Given words,
only the rows whose size or job has one are measured.

A second table times every command and public function; its jobs are in interface.py.
"""

import ctypes
import gc
import os
import re
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

from common import ONE_THREAD, machine, table

os.environ.update(ONE_THREAD, REQWARD_THREADS="1")
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import gymnasium as gym
import interface
import numpy as np
from runs import proven_run
from support import CARTPOLE, drlp, policy, saved, task

import reqward
from reqward.evidence.run_folder import RunFolder
from reqward.report.diagram import diagram
from reqward.reward.methods import REWARDS
from reqward.study.folder import StudyFolder, StudyRun
from reqward.study.plan import load_study
from reqward.task.load import examples
from reqward.wrappers.factory import base_env, task_env

GAINS = np.array([0.6, 0.85, 5.0, 1.2])  # of a rule that balances the pole
SCRATCH = tempfile.TemporaryDirectory()
AT_LEAST = 0.05  # seconds, for which a quick job is repeated


def controller(width=32):
    """Two dense tanh layers, whose slope at rest is that of the rule."""
    rng = np.random.default_rng(0)
    first = rng.normal(size=(width, 4)) * GAINS / 10
    second, zero = rng.normal(size=(width, width)) / np.sqrt(width) / 2, np.zeros(width)
    last = GAINS @ np.linalg.pinv(second @ first)
    return policy((first, zero, "tanh"), (second, zero, "tanh"), ([last], [0], "linear"))


def cartpole(horizon=100, forever="false"):
    """The bundled task, with a target that so short a horizon can meet."""
    text = CARTPOLE.replace("horizon: 250", f"horizon: {horizon}").replace("<= 0.1", "<= 0.5")
    return f"{text}  forever: {forever}\n"


@cache
def proven(horizon, width, forever="false"):
    folder = tempfile.mkdtemp(dir=SCRATCH.name)
    return RunFolder(proven_run(folder, cartpole(horizon, forever), controller(width)))


def balance(env, episodes=2):
    for seed in range(episodes):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            obs, _, failed, done, _ = env.step(np.tanh([GAINS @ obs]))
            assert not failed or done


def shaping(method, folder, horizon):
    env = gym.make("reqward/CartPole-v0").unwrapped
    return partial(balance, reqward.shape(env, task(cartpole(horizon)), method))


def evaluating(folder, horizon):
    network = saved(folder / "n.onnx", controller())
    return partial(reqward.evaluate_policy, task(cartpole(horizon)), network, episodes=10)


def proving(folder, horizon=100, width=32, forever="false"):
    claim, network = task(cartpole(horizon, forever)), saved(folder / "n.onnx", controller(width))

    def prove():
        proof = reqward.prove_policy(claim, network, timeout=600, certificate=folder / "c.json")
        assert proof.verdict == "proven", proof.reason
        return f"{(folder / 'c.json').stat().st_size:,} B"

    return prove


def auditing(folder, horizon=100, width=32):
    certificate = proven(horizon, width).certificate

    def audit():
        assert reqward.audit_certificate(certificate).valid

    return audit


def reporting(folder, horizon):
    run = interface.reportable_run(folder, cartpole(horizon), controller())
    return lambda: f"{reqward.write_report(run).stat().st_size // 1000:,} kB"


def monitoring(folder, rows):
    values = np.random.default_rng(0).uniform(-0.1, 0.1, (1000, 2)).tolist()
    lines = "".join(f"{x},{theta}\n" for x, theta in values)
    (folder / "log.csv").write_text("x,theta\n" + lines * (rows // 1000))
    return partial(reqward.monitor_log, "cartpole", folder / "log.csv")


def guarding(folder, steps=100, episodes=1, width=32):
    """The observations are recorded first, so that the environment is not counted."""
    run = (proven(100, width) if steps <= 100 else proven(100, width, "true")).path
    network = controller(width)
    env = base_env(task(cartpole())).unwrapped
    env.reset(seed=0)
    seen, env.state = [np.float32([0.25, 0, 0, 0])], np.array([0.25, 0, 0, 0])
    while len(seen) < steps:
        seen.append(env.step(network.run(seen[-1])[0])[0])

    def guard():
        with reqward.Runtime(run, log=Path(tempfile.mkdtemp(dir=folder), "log.csv")) as runtime:
            for _ in range(episodes):
                runtime.reset()
                for obs in seen:
                    runtime.step(obs)
                assert runtime.covered, runtime.alarms

    return guard


def exporting(folder, width):
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [width, width]}, seed=0)
    return partial(reqward.export, model, folder / "n.onnx")


def verifying(folder, width):
    network = saved(folder / "n.onnx", controller(width))
    claim = drlp("[-0.5, -0.1, 0.11, -0.1] <= x[0] <= [0.5, 0.1, 0.2, 0.1]\n@Exp\ny[0] > 0")

    def verify():
        assert reqward.verify_network(network, claim).verdict == "proven"

    return verify


def letters(states=2, counter=5):
    """Letter World, with more stages between its two."""
    text = examples()["letter-world"].replace("max: 5", f"max: {counter}")
    names = [*(f"s{i}" for i in range(states - 2)), "repay"]
    stages = "".join(
        f"    {here}:\n      - {{when: A, to: {there}}}\n      - {{when: C, to: failure}}\n"
        for here, there in zip(names, names[1:], strict=False)  # noqa: RUF007
    )
    return text.replace("to: repay", f"to: {names[0]}").replace("    repay:", stages + "    repay:")


def loading(folder, **size):
    return partial(task, letters(**size))


def checking(folder, **size):
    return lambda: reqward.check_task(task(letters(**size)))


def stepping(folder, counterfactual=False, **size):
    env = task_env(task(letters(**size)), counterfactual=counterfactual)

    def walk():
        obs, _ = env.reset(seed=0)
        for action in np.random.default_rng(0).integers(4, size=1000).tolist():
            before, (obs, _, *ends, info) = obs, env.step(action)
            if counterfactual:
                info["reqward"]["counterfactual"].observations(before, obs)
            obs = env.reset()[0] if any(ends) else obs

    return walk


def drawing(folder, **size):
    return partial(diagram, task(letters(**size)).machine)


def result(rng):
    rates = dict(zip(("S+T+C", "S+T", "S"), np.sort(rng.random(3)).tolist(), strict=True))
    return {"rates": rates, "score": rng.random(), "env_return": 0, "shaped_return": 0}


def training(rng):
    curve = [result(rng) | {"step": 1000 * point} for point in range(21)]
    return {"steps": 20_000, "best_step": 20_000, "seconds": 1, "curve": curve}


def planning(folder, seeds=10, tasks=1):
    entries = [{"task": "cartpole", "name": f"t{number}"} for number in range(tasks)]
    text = f"tasks: {entries}\nmethods: [hprs, tltl, bhnr]\nseeds: {seeds}\nsteps: 20000"
    return partial(load_study, saved(folder / "study.yaml", text))


def summing_up(folder, **size):
    """Every run is made up and finished, so the study resumes straight to its report."""
    plan, out = planning(folder, **size)(), StudyFolder(folder / "out")
    rng, network = np.random.default_rng(0), controller()
    out.write({"name": plan.name})
    for run in (StudyRun(cell, seed) for cell in plan.experiments for seed in plan.seeds):
        place = out.run(run)
        place.write("run", {"seed": run.seed, "definition": run.experiment.training.definition})
        place.write("training", training(rng))
        saved(place.policy, network)
        run.write_evaluation(place, result(rng) | {"requirements": {run.experiment.comfort[0]: 1}})
    return partial(reqward.run_study, folder / "study.yaml", out=out.path, jobs=1)


MACHINES = {
    "load": loading,
    "`check`": checking,
    "1,000 steps": stepping,
    "1,000 counterfactual batches": partial(stepping, counterfactual=True),
    "diagram": drawing,
}
STUDIES = {"plan": planning, "resume, sum up and report": summing_up}
JOBS = {  # under the words for a size, its argument, and its usual value
    ("Horizon", "horizon", 100): {
        **{f"2 episodes of `{method}`": partial(shaping, method) for method in REWARDS},
        "`eval`, 10 episodes": evaluating,
        "`prove`, and its certificate": proving,
        "`prove` for all time": partial(proving, forever="true"),
        "`audit`": auditing,
        "`report`, and its page": reporting,
    },
    ("Rows of a log", "rows", 100_000): {"`monitor`": monitoring},
    ("Steps of a log", "steps", 1000): {"`Runtime`": guarding},
    ("Logged episodes", "episodes", 100): {"`Runtime`, 10 steps each": partial(guarding, steps=10)},
    ("Width", "width", 32): {
        "`export`": exporting,
        "`verify`": verifying,
        "`prove`, and its certificate": proving,
        "`audit`": auditing,
        "`Runtime`, 1,000 steps": partial(guarding, episodes=10),
    },
    ("Machine states", "states", 25): MACHINES,
    ("Counter range", "counter", 100): MACHINES,
    ("Seeds of 3 methods", "seeds", 10): STUDIES,
    ("Tasks of 3 methods", "tasks", 1): STUDIES,
}


def resident(key):
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measured(prepare, **size):
    """Return the CPU seconds, the megabytes, and the size of the file if the job gives one."""
    with tempfile.TemporaryDirectory() as scratch:
        job = prepare(Path(scratch), **size)
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        before, started, calls = resident("VmRSS"), time.process_time(), 1
        answer, peak = job(), resident("VmHWM")
        while (spent := time.process_time() - started) < AT_LEAST:
            job()
            calls += 1
    return spent / calls, max(peak - before, 0), answer if isinstance(answer, str) else ""


def rows(words):
    for (label, key, usual), jobs in JOBS.items():
        for name, prepare in jobs.items():
            if words and not any(word in f"{label} {name}" for word in words):
                continue
            sizes = (usual, usual, 10 * usual)
            times, peaks, files = zip(
                *[measured(prepare, **{key: n}) for n in sizes][1:], strict=True
            )
            yield [
                f"{label}: {usual:,} → {10 * usual:,}",
                name + (f" ({' → '.join(files)})" if all(files) else ""),
                " → ".join(f"{1000 * x:,.{(x < 0.01) + (x < 0.001)}f}" for x in times),
                f"{times[1] / times[0]:.1f}",
                " → ".join(f"{x:.0f}" for x in peaks),
            ]


if __name__ == "__main__":
    print(machine(), end="\n\n")
    with SCRATCH, interface.SCRATCH:
        table(["Size", "Job", "CPU, ms", "Ratio", "Added memory, MB"], rows(sys.argv[1:]))
        sizes = ["Small", "Large", "Ten times the usual"]
        table(["Command", "Function", "Sizes", *sizes], interface.rows(sys.argv[1:]))
