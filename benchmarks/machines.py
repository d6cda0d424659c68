"""What a machine's step and a counterfactual batch cost.

Set PYCRM_PYTHON to an interpreter that has pyrewardmachines installed to time it alongside. The
very same classes then run on it, with nothing changed but the import.
"""

import enum
import importlib
import json
import os
import statistics
import sys
import time

import gymnasium as gym
import numpy as np
from common import machine, table, timed

ROUNDS, SECONDS = 5, 0.1
Symbol = enum.Enum("Symbol", "A B C")
LETTERS = [
    (0, "A / (-)", 0, (1,), -0.1),
    (0, "B / (-)", 1, (0,), -0.1),
    (0, "/ (-)", 0, (0,), -0.1),
    (1, "C / (NZ)", 1, (-1,), -0.1),
    (1, "C / (Z)", -1, (0,), 1.0),
    (1, "/ (-)", 1, (0,), -0.1),
]
MARKS = {(0, 1, 1): Symbol.A, (1, 1, 1): Symbol.B, (1, 1, 5): Symbol.C}
EPISODE = ".A.A.B...C.C.C"  # the events of the shortest episode with two As
BEFORE, AFTER = np.array([1, 1, 4]), np.array([1, 1, 5])


def cost(call):
    """Return the microseconds of CPU time that one call takes."""
    calls, started = 0, time.process_time()
    while (spent := time.process_time() - started) < SECONDS:
        for _ in range(100):
            call()
        calls += 100
    return spent / calls * 1e6


def step_cost(step, start, events):
    """Return what one step costs, on average over the episode."""

    def episode():
        state, counters = start
        for true in events:
            state, counters, _ = step(state, counters, true)

    return cost(episode) / len(events)


def interface(package):
    """Time Letter World through PyCRM's interface."""
    automaton, label, crossproduct = (
        importlib.import_module(f"{package}.{name}")
        for name in ("automaton", "label", "crossproduct")
    )

    def column(place):
        return lambda _: {u: {t[1]: t[place] for t in LETTERS if t[0] == u} for u in (0, 1)}

    class Letters(automaton.CountingRewardMachine):
        u_0, c_0, samples = 0, (0,), 6
        _get_state_transition_function = column(2)
        _get_counter_transition_function = column(3)
        _get_reward_transition_function = column(4)

        def sample_counter_configurations(self):
            return [(count,) for count in range(self.samples)]

    class Labels(label.LabellingFunction):
        @label.LabellingFunction.event
        def letter(self, obs, action, next_obs):
            return MARKS.get(tuple(next_obs.tolist()))

    crm = Letters(Symbol)
    product = crossproduct.CrossProduct(gym.Env(), crm, Labels(), 500)
    props = [{Symbol[event] for event in mark.strip(".")} for mark in EPISODE]
    costs = [step_cost(crm.transition, (0, (0,)), props)]
    for samples in (6, 21):
        crm.samples = samples
        costs.append(cost(lambda: product.generate_counterfactual_experience(BEFORE, 0, AFTER)))
    return costs


def native():
    """Time the same through ours. A batch has whole observations, and rewards shaped by hprs."""
    from reqward.task.load import examples, parse_task
    from reqward.wrappers.factory import task_env

    def batch(most):
        task = parse_task(examples()["letter-world"].replace("max: 5", f"max: {most}"))
        env = task_env(task, counterfactual=True)
        obs, values = env.reset()[0], env.monitor.summary
        imagine = env.get_wrapper_attr("shaping").counterfactuals.experience
        return cost(lambda: imagine(("repay", (2,)), values, values, False).observations(obs, obs))

    letters = parse_task(examples()["letter-world"]).machine
    events = [set(mark.strip(".")) for mark in EPISODE]
    return [step_cost(letters.step, letters.start, events), batch(5), batch(20)]


def main():
    measures = {"Reqward": native, "compat.pycrm": lambda: interface("reqward.compat.pycrm")}
    if python := os.environ.get("PYCRM_PYTHON"):
        measures["PyCRM"] = lambda: timed([python, __file__, "pycrm"]).json
    rounds = [[measure() for measure in measures.values()] for _ in range(ROUNDS)]
    costs = np.apply_along_axis(statistics.median, 0, rounds).T
    names = ["A machine step", "A batch of 12 counterfactuals", "A batch of 42"]

    def cells(row):
        ratios = [f" ({row[-1] / x:.1f}×)" if python else "" for x in row[:2]]
        return [f"{x:.2f}{ratio}" for x, ratio in zip(row, [*ratios, ""], strict=False)]

    print(machine(), "\n")
    rows = [[name, *cells(row)] for name, row in zip(names, costs, strict=True)]
    table(["Letter World, µs of CPU", *measures], rows)


if __name__ == "__main__":
    print(json.dumps(interface(sys.argv[1]))) if sys.argv[1:] else main()
