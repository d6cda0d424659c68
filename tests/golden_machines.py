"""PyCRM's recorded runs, and its machines as its users would write them."""

import enum
import functools
import json

from support import DATA

from reqward.compat.pycrm.automaton import CountingRewardMachine, RewardMachine


@functools.cache
def golden(key):
    return json.loads((DATA / "golden" / "crm_runs.json").read_text())[key]


def pycrm_machine(transitions, events, start=(), samples=None):
    """Each transition is (from, guard, to, add, reward). Without counters it is a plain one."""

    def table(column):
        return lambda _: {
            u: {t[1]: t[column] for t in transitions if t[0] == u} for u, *_ in transitions
        }

    members = {
        "u_0": 0,
        "c_0": tuple(start),
        "_get_state_transition_function": table(2),
        "_get_counter_transition_function": table(3),
        "_get_reward_transition_function": table(4),
    }
    if samples:
        members["sample_counter_configurations"] = lambda _: samples
    kind = type("Made", (CountingRewardMachine if start else RewardMachine,), members)
    return kind(enum.Enum("Symbol", events) if isinstance(events, str | list) else events)


def recorded_machine(name):
    [entry] = [entry for entry in golden("machines") if entry["name"] == name]
    transitions = [list(t.values()) for t in entry["transitions"]]
    samples = entry.get("counter_samples")
    return entry, pycrm_machine(transitions, entry["events"], entry["initial_counters"], samples)
