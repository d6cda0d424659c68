"""Every command and public function, on inputs that no other benchmark or test uses. See growth.py.

The plant is a row of rooms, each with a heater, which pass heat to their neighbours. A command is
timed as a whole process, and the public function that it calls is timed within that process.
"""

import signal
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from common import timed
from runs import proven_run
from support import ROOT, policy, saved, task

import reqward
from reqward.evaluate import recording
from reqward.evidence.run_folder import RunFolder

CAP = 10  # CPU seconds, after which a command is stopped
ROOMS = (2, 12, 40)  # states: few, as many as the largest bundled plant, and ten cart-poles'
STAGES = (3, 30, 100)  # of a machine, where 10 are usual
SCRATCH = tempfile.TemporaryDirectory()
NO_LIMIT = ("--timeout", 3600)  # time limits go by the clock, which a busy machine stretches
NO_WORK = {"InputError", "Task"}  # public names that compute nothing
WITH_STATUS = ("sh", "-c", '"$@"; echo " $?"', "sh")

# Runs a command, and notes the CPU time of its call of a public function.
TIMER = """
import pathlib, sys, time, reqward
from reqward.cli import main
name, note = sys.argv.pop(1), pathlib.Path(sys.argv.pop(1))
def timed(*args, **options):
    function, started = reqward.__getattr__(name), time.process_time()
    result = function(*args, **options)
    note.write_text(str(time.process_time() - started))
    return result
setattr(reqward, name, timed)
main()
"""


def house(rooms, uncertain=False):
    def step(i):
        left, right = max(i - 1, 0), min(i + 1, rooms - 1)
        flow = f"wall * (t{left} - 2 * t{i} + t{right})"
        return f"t{i}: t{i} + {flow} - 0.02 * sin(t{i}) + 0.2 * h{i}"

    def each(entry):
        return ", ".join(map(entry.format, range(rooms)))

    return f"""
        horizon: 40
        {"" if uncertain else "constants: {wall: 0.1}"}
        plant:
          state: {{{each("t{}: [-5, 5]")}}}
          action: {{{each("h{}: [-2, 2]")}}}
          next: {{{", ".join(map(step, range(rooms)))}}}
          {"uncertain: {wall: [0.05, 0.2]}" if uncertain else ""}
        specs: [{each("ensure abs(t{}) <= 3")}, conquer abs(t0) <= 0.3]
        prove: {{start: {{{each("t{}: [-1, 1]")}}}, forever: false, timeout: 3600}}
        fallback: [{each("0")}]
    """


def thermostat(rooms, gain=1.0, mild=False):
    """Random tanh features, four for each room, whose slope at rest is h = -gain * t. If `mild`,
    their pre-activations' range does not grow with the rooms, so that every size can be proven."""
    first = np.random.default_rng(1).normal(size=(4 * rooms, rooms))
    first *= 0.3 / (rooms if mild else np.sqrt(rooms))
    last = -gain * np.linalg.pinv(first)
    return policy((first, np.zeros(4 * rooms), "tanh"), (last, np.zeros(rooms), "linear"))


def history(rooms, rows):
    """A log of the house under random heating."""
    rng, t, lines = np.random.default_rng(2), np.zeros(rooms), []
    for _ in range(rows):
        heat, padded = rng.uniform(-0.5, 0.5, rooms) - t, np.pad(t, 1, "edge")
        lines.append(",".join(f"{x:.6f}" for x in (*t, *heat)))
        t = t + 0.1 * np.diff(padded, 2) - 0.02 * np.sin(t) + 0.2 * heat
    return "\n".join([",".join(f"{c}{i}" for c in "th" for i in range(rooms)), *lines])


def reportable_run(path, text, network):
    """Write a proven run of this network, with what its report needs."""
    folder = RunFolder(proven_run(path, text, network))
    with patch.object(recording, "EPISODES", recording.SAMPLES):  # only those are drawn
        episodes = recording.record(task(text), network, 0)
    folder.write("episodes", episodes | {"frames": {}})
    folder.write("result", folder.read("result") | {"eval": episodes["eval"]})
    training = RunFolder(ROOT / "tests/fixtures/run-folder-v2").read("training")
    folder.write("training", training | folder.read("training"))
    return path


class Files:
    """The inputs for a number of rooms."""

    def __init__(self, rooms):
        self.rooms, self.folder = rooms, Path(tempfile.mkdtemp(dir=SCRATCH.name))
        self.task = self.write("house.yaml", house(rooms))
        self.net = self.write("net.onnx", thermostat(rooms))
        self.pair = (self.task, "--policy", self.net)
        self.at = ("--at", ",".join(["0.5"] * rooms), "--output", 0, *NO_LIMIT)
        claim = "@Pre\n-0.5 <= x[0] <= warm\n@Exp\ny[0][0] >= -1"  # the first heater's limit
        self.family = self.write("family.drlp", claim)
        self.claim = self.write("claim.drlp", claim.replace("warm", "0.5"))

    def write(self, name, content):
        return saved(self.folder / name, content)

    def new(self, name):
        return Path(tempfile.mkdtemp(dir=self.folder), name)

    @property
    def run(self):
        if not (path := self.folder / "run").exists():
            reportable_run(path, house(self.rooms), thermostat(self.rooms, mild=True))
        return path

    def study(self):
        text = "tasks: [house.yaml]\nmethods: [hprs]\nseeds: 1\nsteps: 2048\nepisodes: 10"
        return self.write("study.yaml", text)


files = cache(Files)


class Job(NamedTuple):
    command: str  # or "", for a function that no command calls
    function: str  # or "", for a command that calls none
    prepare: object  # returns the command's arguments, or the call to time, for a size
    sizes: tuple = ROOMS
    unit: str = "states"


def command(words, function, arguments):
    return Job(words, function, lambda rooms: arguments(files(rooms)))


def question(name):
    return command(f"explain {name}", "explain_network", lambda f: (f.net, *f.at))


def shaping(rooms):
    def episodes():
        env = reqward.shape(gym.make("reqward/Plant-v0", task=files(rooms).task), files(rooms).task)
        for seed in range(10):
            obs, done = env.reset(seed=seed)[0], False
            while not done:
                obs, _, *ends, _ = env.step(-obs)
                done = any(ends)

    return episodes


def guarding(rooms):
    run = files(rooms).run

    def steps():
        with reqward.Runtime(run) as runtime:
            for _ in range(25):
                runtime.reset()
                for _ in range(40):
                    runtime.step(np.zeros(rooms, np.float32))

    return steps


def exporting(rooms):
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", gym.make("reqward/Plant-v0", task=files(rooms).task), seed=0)
    return partial(reqward.export, model, files(rooms).new("ppo.onnx"))


def plotting(rooms):
    answer = reqward.explain_network("sensitivity", files(rooms).net, at=[0.5] * rooms, output=0)
    return partial(reqward.plot_explanation, answer, files(rooms).new("plot.png"))


def drafting(f):
    register = (
        "import gymnasium as gym, reqward\ngym.register('House-v0', max_episode_steps=40,"
        f" entry_point=lambda: gym.make('reqward/Plant-v0', task={str(f.task)!r}))"
    )
    saved(Path(SCRATCH.name, f"house{f.rooms}.py"), register)
    return "--env", f"house{f.rooms}:House-v0"


def stages(count):
    """A tour that visits A and B in turn."""
    return {
        n: [{"when": "AB"[n % 2], "to": n + 1 if n < count else "success"}]
        for n in range(1, count + 1)
    }


def reading_machine(count):
    moves = "".join(
        f"({n},{n + 1},'{'ab'[n % 2]}',ConstantRewardFunction(0))\n"
        f"({n},{n},'!{'ab'[n % 2]}',ConstantRewardFunction(0))\n"
        for n in range(count)
    )
    path = files(ROOMS[0]).write("tour.txt", f"0 # initial state\n[{count}] # terminal\n{moves}")
    return partial(reqward.load_machine, path)


def tour(count):
    """The task of that tour, on a frozen lake."""
    return reqward.load_task(
        {
            "env": "FrozenLake-v1",
            "horizon": 100,
            "events": {"A": "obs == 1", "B": "obs == 4"},
            "machine": {"states": stages(count)},
        }
    )


def buffering(count):
    from stable_baselines3 import DQN

    def learn():
        env = reqward.shape(gym.make("FrozenLake-v1"), tour(count), counterfactual=True)
        buffer = {"replay_buffer_class": reqward.CounterfactualBuffer, "buffer_size": 50_000}
        DQN("MlpPolicy", env, learning_starts=200, seed=0, **buffer).learn(200)

    return learn


JOBS = [
    Job("examples", "", lambda _: (), (None,)),
    Job("schema", "", lambda _: (), (None,)),
    command("init", "draft_task", drafting),
    command("check", "check_task", lambda f: (f.task,)),
    command("eval", "evaluate_policy", lambda f: f.pair),
    command("replay", "replay_episode", lambda f: (*f.pair, "--seed", 0)),
    command("prove", "prove_policy", lambda f: f.pair),
    command("audit", "audit_certificate", lambda f: (f.run / "certificate.json",)),
    command("report", "write_report", lambda f: (f.run,)),
    command("audit", "audit_run", lambda f: (f.run,)),
    command("export", "export_c", lambda f: (f.run, "--c", f.new("c"))),
    command("monitor", "monitor_log", lambda f: (f.task, f.write("l.csv", history(f.rooms, 5000)))),
    command(
        "fit",
        "fit_plant",
        lambda f: (
            f.write("unfitted.yaml", house(f.rooms, uncertain=True)),
            f.write("fit.csv", history(f.rooms, 2000)),
            *("--out", f.new("fitted.yaml")),
        ),
    ),
    command("verify", "verify_network", lambda f: (f.net, f.claim, *NO_LIMIT)),
    command("verify", "export_query", lambda f: (f.net, f.claim, "--export", f.new("query"))),
    command(
        "verify",
        "verify_instances",
        lambda f: ("--instances", f.write("suite.csv", "net.onnx,claim.drlp,3600\n" * 20)),
    ),
    *map(question, ("sensitivity", "importance", "counterfactual", "intuitiveness", "boundary")),
    command(
        "explain breakpoints",
        "explain_network",
        lambda f: (f.net, f.family, "--var", "warm=0:2:0.1:binary", "--depth", 1, *NO_LIMIT),
    ),
    command(
        "explain margins",
        "explain_margins",
        lambda f: (f.run / "policy.onnx", "--task", f.task, "--precision", 0.2, *NO_LIMIT),
    ),
    command(
        "repair",
        "repair_policy",
        lambda f: (
            *(f.task, "--policy", f.write("weak.onnx", thermostat(f.rooms, gain=0.03))),
            *("--out", f.new("repaired.onnx")),
        ),
    ),
    command("train", "train_task", lambda f: (f.task, "--out", f.new("run"))),
    command("run", "run_task", lambda f: (f.task, "--out", f.new("run"))),
    command("study", "run_study", lambda f: (f.study(), "--out", f.new("study"), "--jobs", 1)),
    Job("", "load_task", lambda rooms: partial(reqward.load_task, files(rooms).task)),
    Job("", "load_policy", lambda rooms: lambda: reqward.load_policy(files(rooms).net).network),
    Job("", "shape", shaping),
    Job("", "Runtime", guarding),
    Job("", "plot_explanation", plotting),
    Job("", "export", exporting),
    Job("", "Machine", lambda n: partial(reqward.Machine, stages(n)), STAGES, "stages"),
    Job("", "load_machine", reading_machine, STAGES, "stages"),
    Job(
        "",
        "q_learning",
        lambda n: partial(reqward.q_learning, tour(n), 2000, counterfactual=True),
        STAGES,
        "stages",
    ),
    Job("", "CounterfactualBuffer", buffering, STAGES, "stages"),
]


def seconds(value):
    return f"{value:.{1 + (value < 1) + (value < 0.01)}f}"


def time_command(job, size):
    """Return the CPU time of the process, and in brackets that of the function within it."""
    note = Path(tempfile.mkdtemp(dir=SCRATCH.name), "seconds")
    words = [*job.command.split(), *job.prepare(size)]
    path = ":".join([SCRATCH.name, *sys.path])
    process = [sys.executable, "-c", TIMER, job.function or "none", note, *words]
    done = timed([*WITH_STATUS, *process], CAP, PYTHONPATH=path, REQWARD_THREADS="1")
    if (status := int(done.output.split()[-1])) - 128 in (signal.SIGKILL, signal.SIGXCPU):
        return f"over {CAP}"
    inner = f" ({seconds(float(note.read_text()))})" if note.exists() else ""
    return seconds(done.cpu) + inner + (f", status {status}" if status else "")


def time_function(job, size):
    call = job.prepare(size)
    if size == job.sizes[0]:
        call()  # to load its libraries
    started = time.process_time()
    call()
    return f"({seconds(time.process_time() - started)})"


def rows(words):
    for job in JOBS:
        if words and not any(word in f"{job.command} {job.function}" for word in words):
            continue
        cells = []
        for size in job.sizes:
            stopped = cells and cells[-1].startswith("over")  # a larger input would be too
            measure = time_command if job.command else time_function
            cells.append("not tried" if stopped else measure(job, size))
        names = [f"`{name}`" if name else "" for name in (job.command, job.function)]
        sizes = f"{', '.join(map(str, job.sizes))} {job.unit}" if job.sizes[0] else "no input"
        yield [*names, sizes, *cells, *[""] * (len(ROOMS) - len(cells))]
