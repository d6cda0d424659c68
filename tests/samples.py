"""A small valid file of every format that we read, with the call that reads it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from support import HALVING, ROOT, small_network, task

from reqward import audit_certificate, load_machine, load_task, monitor_log
from reqward.envs.driving.load import load_track
from reqward.query.instances import read_instances
from reqward.query.property import load_property, sized
from reqward.study.plan import load_study
from reqward.symbolic.env import SymbolicEnv
from reqward.symbolic.vocabulary import Vocabulary
from reqward.symbolic.worlds import read_rules
from reqward.task.revise import revise

TASK = """\
version: 1
description: Hold a mass near the middle.
horizon: 20
constants: {limit: 1.5, half: limit / 2}
variables:
  speed: {fn: "abs(obs[1])", min: 0, max: 2.5}
plant:
  state: {x: [-2, 2], v: [-2, 2]}
  action: {u: [-1, 1]}
  let: {drag: "0.1 * v**2"}
  uncertain: {mass: [0.9, 1.1]}
  period: 0.2
  ode: {x: v, v: u / mass - drag}
  noise: {v: [-0.001, 0.001]}
specs:
  - ensure abs(x) <= limit during [0.2, 3]
  - conquer abs(x) <= half and speed < 1
  - encourage abs(u - prev(u)) <= 0.5
reward: {method: hprs, comfort: true}
randomize: {action_delay: [0, 1]}
train: {algorithm: ppo, steps: 12000, net: [8, 8], reintrainer: {scale: 0.5}}
prove:
  start: {x: [-0.5, 0.5], v: 0}
fallback: [0]
"""
STAGES = """\
env: {id: reqward/MailOffice-v0, kwargs: {}}
variables: {row: "obs[0]"}
events: {top: row == 0, low: row > 5}
machine:
  counters: {n: {start: 0, max: 2}}
  reward: -0.1
  states:
    first:
      - {when: top and n < 2, add: {n: 1}}
      - {when: low, to: second, reward: row / 2}
    second:
      - {when: n == 0, to: success}
      - {add: {n: -1}}
"""
AUTO_SHAPING = """\
specs:
  - ensure abs "x" <= "limit"
  - achieve "x" > 0.5
constants:
  - name: limit
    value: 2.4
variables:
  - name: x
    fn: state[0]
    min: -2.4
    max: 2.4
"""
STUDY = """\
description: Two rewards.
tasks:
  - {task: halving.yaml, name: slide, evaluation: {horizon: 12}}
methods:
  - hprs
  - {name: plain, reward: {method: hprs, comfort: false}, train: {net: [4]}}
seeds: [0, 3]
steps: 1280
"""
DRLP = """\
_a = [0.5, 1]  # alternatives
eps = 0.25
@Pre
[[-1, -1]] * k <= x <= [[1, a]] * k
for i in range(0, k - 1):
    x[i + 1] == [x[i][0] - 0.2 * y[i][0], x[i][1]]
@Exp
for i in orange(0, k):
    Implies(x[i][0] > eps, y[i][0] >= -6.5)
"""
VNNLIB = """\
; a box, and two ways to fail
(declare-const X_0 Real)
(declare-const X_1 Real)
(declare-const Y_0 Real)
(assert (<= -1.0 X_0 1.0))
(assert (and (>= X_1 (- 0.5)) (<= X_1 1e-1)))
(assert (or (>= Y_0 9.5) (<= (+ Y_0 (* 2 X_0)) -7)))
"""
MACHINE = """\
0 # initial state
[2] # terminal state
(0,0,'!e&!n',ConstantRewardFunction(0))
(0,1,'e&!n',ConstantRewardFunction(0))
(1,1,'!g|n',ConstantRewardFunction(-0.5))
(1,2,'g&!n',ConstantRewardFunction(1))
"""
MAP = "image: ring.pgm\nresolution: 0.25\norigin: [1.5, -6.0, 0.0]\nnegate: 0\nfree_thresh: 0.25\n"
_RING = abs(np.hypot(*np.mgrid[-19.5:20, -19.5:20]) - 14) < 4
_CIRCLE = 3 * np.exp(2j * np.pi * np.arange(16) / 16)
BESIDE = {
    "halving.yaml": HALVING.encode(),
    "net.onnx": small_network().content,
    "p.vnnlib": VNNLIB.encode(),
    "p.drlp": DRLP.encode(),
    "ring.pgm": b"P5 40 40 255\n" + np.uint8(254 * _RING).tobytes(),
}
_MONITORED = task(HALVING)


def _task(path):
    read = load_task(path)
    revise(read, stack=1)  # as a run does when it stores its copy
    conditions = [(r.kind, str(r.condition), r.steps) for r in read.requirements]
    ranges = {name: (v.low, v.high) for name, v in read.variables.items()}
    machine = read.machine and (read.machine.transitions, read.machine_faults())
    return conditions, ranges, machine, read.plant and read.plant.sha256, read.start, read.train


def _study(path):
    study = load_study(path)
    return study.seeds, [(c.task, c.method, c.evaluation.definition) for c in study.experiments]


def _property(path):
    claims = sized(load_property(path), 2, 1, {})
    return [c.query(max(c.first_depth, 2)) if hasattr(c, "query") else c for c in claims]


def _log(path):
    result = monitor_log(_MONITORED, path)
    return result["rows"], result["score"], [r["held"] for r in result["requirements"]]


def _track(path):
    track = load_track(path)
    return round(track.length, 6), track.walls.sum().round(6)


def _world(path):
    return SymbolicEnv(str(path)).vocabulary


def _certificate(path):
    audit = audit_certificate(path)
    return audit.valid, audit.reason, audit.claims


def _fixture(name):
    return (ROOT / "tests/fixtures" / name).read_text()


@dataclass(frozen=True)
class Sample:
    file: str
    text: str
    read: Any


SAMPLES = {
    "task": Sample("task.yaml", TASK, _task),
    "stages": Sample("stages.yaml", STAGES, _task),
    "auto-shaping": Sample("auto.yaml", AUTO_SHAPING, _task),
    "study": Sample("study.yaml", STUDY, _study),
    "drlp": Sample("a.drlp", DRLP, _property),
    "vnnlib": Sample("a.vnnlib", VNNLIB, _property),
    "instances": Sample(
        "suite.csv",
        "onnx,vnnlib,timeout\nnet.onnx,p.vnnlib,1200\nnet.onnx,p.drlp,2.5\n",
        read_instances,
    ),
    "log": Sample("log.csv", "time,x,u\n0,1.25,0\n1,-0.5,-1.5\n2,1234.5,0.5\n3,0.05,0.25\n", _log),
    "machine": Sample("machine.txt", MACHINE, lambda path: load_machine(path).transitions),
    "line": Sample(
        "line.csv",
        "x_m,y_m,w_tr_right_m,w_tr_left_m\n"
        + "".join(f"{p.real:.3f},{p.imag:.3f},0.5,0.75\n" for p in _CIRCLE),
        _track,
    ),
    "map": Sample("map.yaml", MAP, _track),
    "world": Sample("world.clp", read_rules("blocksworld"), _world),
    "vocabulary": Sample(
        "vocabulary.json",
        Vocabulary(("on(a#b)",), ("no-op", "lift(a)")).text(),
        lambda path: Vocabulary(("on(a#b)",), ("no-op", "lift(a)")).require_file(path),
    ),
    "induction": Sample("induction.json", _fixture("induction-v1.json"), _certificate),
    "branching": Sample("branching.json", _fixture("branching-v2.json"), _certificate),
    "forever": Sample("forever.json", _fixture("ode-forever-v2.json"), _certificate),
}


def with_neighbours(folder):
    """Write the files that the samples name."""
    for name, content in BESIDE.items():
        (folder / name).write_bytes(content)
    return folder
