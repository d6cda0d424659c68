import logging

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import policy, task
from worlds import BELLS, BLOCKS, PLAN, STUCK, allowed, do, first_allowed_episode

import reqward
from reqward import InputError
from reqward.symbolic.env import SymbolicEnv


def test_blocksworld_is_the_references():
    env = gym.make("reqward/Symbolic-v0", world="blocksworld")
    assert env.observation_space == gym.spaces.Box(0, 1, (49,), np.float32)
    assert env.action_space == gym.spaces.Discrete(21)
    check_env(env.unwrapped, skip_render_check=True)
    env.reset()
    steps = [do(env, action) for action in PLAN]
    assert [step[1] for step in steps] == [0, 100, 0, 100, 0, 1000]
    assert [step[2] for step in steps] == [False] * 5 + [True]
    assert [step[4]["elapsed"] for step in steps] == [1] * 6
    assert allowed(env) == ["no-op"]


def test_a_forbidden_action_changes_nothing():
    env = SymbolicEnv("blocksworld")
    before, _ = env.reset()
    for action in ("no-op", PLAN[1]):
        after, reward, done, _, info = do(env, action)
        assert (after.tolist(), reward, done, info["masked"]) == (before.tolist(), 0, False, True)


def test_asking_for_the_mask_has_no_side_effect():
    env = SymbolicEnv("logistics")
    env.reset()
    engine = env.executive._engine
    before = engine.call("rl-status"), allowed(env)
    env.action_masks()[:] = False
    for _ in range(3):
        assert env.executive.wait(0, offers=True).robot == "robot1"
        assert (engine.call("rl-status"), allowed(env)) == before


def test_robots_act_at_once_and_each_is_offered_only_its_own_actions():
    env = SymbolicEnv("logistics")
    env.reset()
    # From the depot: 14 m to the dock, 8 m to the mill and 6 m to the shop, and 1 s of handling.
    for robot, parcel in enumerate((5, 3, 6), 1):
        assert {name.split("#")[0] for name in allowed(env)} == {f"fetch(robot{robot}"}
        *_, info = do(env, f"fetch(robot{robot}#parcel{parcel})")
    assert (info["robot"], info["elapsed"], info["payments"]) == ("robot3", 7, [(7, -7)])
    env.hold(0)
    *_, info = do(env, "deliver(robot3#parcel6)")
    assert info["payments"] == [(2, -2), (7, 20 - 5), (8, -1)]
    assert (info["robot"], info["time"]) == ("robot2", 15)


def test_a_hold_can_end_at_a_time_and_robots_can_be_limited():
    env = SymbolicEnv("logistics")
    env.reset()
    env.hold(0, 2.5)
    assert do(env, "fetch(robot1#parcel5)")[4]["elapsed"] == 2.5
    env = SymbolicEnv("logistics", robots=2)
    env.reset()
    assert [do(env, f"fetch(robot{n}#parcel{n + 3})")[4]["elapsed"] for n in (1, 2)] == [0, 9]


def test_a_second_robot_does_not_break_a_world_written_for_one():
    two = "(rl-robot (name robot2)) (rl-observation (name can-hold) (params robot2)) (cx-rl-node))"
    rules = BLOCKS.replace("(cx-rl-node)))\n\n", f"{two})\n", 1)
    env = SymbolicEnv(rules=rules.replace("(objects robot1)", "(objects robot1 robot2)"))
    plan = first_allowed_episode(env)
    assert {robot for _, robot, _ in plan} == {"robot1", "robot2"}
    assert all(f"({robot}#" in action for _, robot, action in plan)


def test_rules_that_use_only_the_protocol_work(caplog):
    env = SymbolicEnv(rules=BELLS)
    for _ in range(2):
        assert env.reset()[0].tolist() == [1, 0, 0]
        with caplog.at_level(logging.INFO, "reqward.clips"):
            assert do(env, "ring(big)")[4]["robot"] == "bob"
        seen, _, done, _, info = do(env, "ring(small)")
        assert (seen.tolist(), done) == ([1, 1, 1], True)
        assert info["payments"] == [(0.2, 1), (0.5, 1), (0.5, 7)]
    assert "pulling big" in caplog.messages


def test_a_late_result_of_an_old_episode_is_dropped():
    env = SymbolicEnv(rules=BELLS)  # its action ids are the same in every episode
    env.reset()
    do(env, "ring(big)")
    [old] = env.executive.running
    env.reset()
    do(env, "ring(big)")
    env.executive.finish(old, 500, True)
    assert do(env, "ring(small)")[1] == 1 + 1 + 7


def test_delays_follow_the_seed_even_side_by_side():
    one, other = (SymbolicEnv("logistics", globals={"delay": 9}) for _ in range(2))
    alone = first_allowed_episode(one, seed=1)
    assert alone != first_allowed_episode(one, seed=2)
    one.reset(seed=1), other.reset(seed=2)
    for *_, action in alone:
        do(one, action), do(other, allowed(other)[0])
    assert one.plan == alone


def test_a_robot_that_never_answers_is_named_without_polling(monkeypatch):
    env, times = SymbolicEnv(rules=STUCK), []
    advance = env.executive.advance
    monkeypatch.setattr(env.executive, "advance", lambda time: (times.append(time), advance(time)))
    with pytest.raises(InputError, match=r"robot2 has not finished fetch\(robot2#\w+\) within 300"):
        first_allowed_episode(env)
    assert times[-1] == 300
    assert len(times) <= 11  # the ten actions of the others, and the deadline


def test_execution_takes_the_best_known_choice():
    env = SymbolicEnv(rules=BELLS)
    scores = policy(([[0, 0, 0], [0, -5, 0], [0, 0, 0]], [9, 2, 1], "linear"))
    both = {("ring", "big"): "b", ("ring", "small"): "s"}
    assert env.select(scores, [("unheard-of",)], both) == "b"
    assert env.select(scores, [("rung", "big")], both) == "s"
    assert env.select(scores, [], {("ring", "small"): "s"}) == "s"
    with pytest.warns(UserWarning, match="dance"):
        assert env.select(scores, [], {("dance",): "d"}) == "no-op"


def shaped(spec):
    return reqward.shape(SymbolicEnv("blocksworld"), task(f"specs:\n  - {spec}\n"))


def test_specs_name_facts_and_shape_the_world():
    env = reqward.shape(
        SymbolicEnv("blocksworld"),
        task("""
        variables:
          placed: {fn: 'fact("on(block2#block1)") + fact("on(block3#block2)")', min: 0, max: 2}
        specs:
          - ensure not fact("holding(robot1#block1)")
          - achieve placed >= 2
        """),
    )
    env.reset()
    assert [do(env, action)[1] for action in PLAN[:4]] == pytest.approx([0, 0.5, 0, 1 + 0.5])
    env.reset()
    assert do(env, "pickup(robot1#block1)")[1:3] == (pytest.approx(-1), True)
    env = shaped('achieve fact("on(block2#block1)")')
    env.reset()
    assert [do(env, action)[2] for action in PLAN[:2]] == [False, True]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ('achieve fact("on(block2, block1)")', r'yaml:2: .*did you mean "on\(block2#block1\)"'),
        ("achieve fact(on)", "one name in quotes"),
        ('achieve fct("on")', 'Did you mean "fact"'),
    ],
)
def test_a_misspelt_fact_is_an_error(spec, message):
    with pytest.raises(InputError, match=message):
        shaped(spec).reset()


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({}, "either a world or a ROS node"),
        ({"world": "blockworld"}, 'Did you mean "blocksworld"'),
        ({"world": "absent.clp"}, "cannot read the file"),
        ({"world": "logistics", "globals": {"robot": 1}}, 'Did you mean "robots"'),
        ({"world": "logistics", "globals": {"robots": "(exit)"}}, "one number or symbol"),
        ({"world": "logistics", "timeout": 0}, "timeout must be a number above 0"),
    ],
)
def test_bad_settings_are_refused(kwargs, message):
    with pytest.raises(InputError, match=message):
        SymbolicEnv(**kwargs)


def test_a_fact_needs_no_sampling_for_its_range():
    specs = """specs: ['achieve fact("a")', encourage b]\nvariables: {b: 'fact("b")'}"""
    assert [(v.low, v.high) for v in task(specs).variables.values()] == [(0, 1), (0, 1)]
