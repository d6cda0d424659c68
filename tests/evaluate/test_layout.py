import numpy as np
from gymnasium import spaces
from support import task

from reqward.evaluate.layout import layout
from reqward.explain.point import input_names


def test_items_are_in_the_order_of_flatten():
    arm = spaces.Dict(joints=spaces.Box(-9, 9, (1, 2)), grip=spaces.MultiDiscrete([2], start=[4]))
    space = spaces.Dict(mode=spaces.Discrete(2, start=-1), arm=arm)
    obs = {"mode": -1, "arm": {"joints": np.array([[7, 8]]), "grip": np.array([5])}}
    assert dict(zip(dict(layout(space)), spaces.flatten(space, obs), strict=True)) == {
        "mode_is_-1": 1,
        "mode_is_0": 0,
        "arm.joints[0][0]": 7,
        "arm.joints[0][1]": 8,
        "arm.grip[0]_is_4": 0,
        "arm.grip[0]_is_5": 1,
    }


def test_a_machines_inputs_follow_the_observation():
    staged = """
    variables: {last: "obs[-1]"}
    events: {far: last >= 1}
    machine: {counters: {laps: 0}, states: {out: [{when: far, to: success}]}}
    stack: 2
    """
    plant = "plant: {state: [x, v], action: [u], next: {x: x + v, v: v + u}}"
    plant += "\n    prove: {start: {x: 0, v: 0}}"
    now = ["last", "state_is_out", "laps"]
    assert input_names(8, task(staged))[3:] == ["laps[t-1]", "obs[0]", *now]
    assert input_names(8, task(staged + plant))[4:] == ["x", *now]
