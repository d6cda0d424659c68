import gymnasium as gym
import numpy as np
import pytest
from golden_machines import golden
from gymnasium.utils.env_checker import check_env
from support import needs_data

import reqward
from reqward.wrappers.factory import task_env

EXAMPLES = ["letter-world", "office-world", "mail-office", "puck-world"]
WORLDS = [(f"reqward/{name}-v0", {}) for name in ("LetterWorld", "OfficeWorld", "MailOffice")]
WORLDS += [("reqward/PuckWorld-v0", {"discrete": discrete}) for discrete in (False, True)]


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize(("name", "options"), WORLDS)
def test_a_world_passes_check_env_and_repeats_under_a_seed(name, options):
    check_env(gym.make(name, **options).unwrapped)

    def run(seed):
        env = gym.make(name, **options)
        env.action_space.seed(0)
        first = env.reset(seed=seed)[0]
        return np.array([first, *(env.step(env.action_space.sample())[0] for _ in range(200))])

    np.testing.assert_array_equal(run(3), run(3))
    assert all(map(gym.make(name, **options).observation_space.contains, run(4)))


@pytest.mark.filterwarnings("ignore:.*(infinity|normalized|different from the unwrapped)")
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_product_passes_check_env(name):
    check_env(task_env(reqward.load_task(name)), skip_render_check=True)


@needs_data
@pytest.mark.parametrize("position", range(5))
def test_pycrms_episodes_are_reproduced_by_the_examples(position):
    entry = golden("products")[position]
    name = {"letter_world": "letter-world", "office_world": "mail-office", None: "puck-world"}
    task = reqward.load_task(name[entry["machine"]])
    ground = gym.make(task.env.id)
    env, space = reqward.shape(ground, task, "sparse"), ground.observation_space
    states = {-1: "success"} | dict(enumerate(task.machine.states))

    def replay(seed):
        seen = [env.reset(seed=seed, options={"letters": entry.get("total_mail", 1)})[0]]
        steps = [env.step(np.array(step["action"])) for step in entry["steps"]]
        flat = np.array([*seen, *(step[0] for step in steps)])[:, : gym.spaces.flatdim(space)]
        theirs = [entry["start"], *(step["ground"] for step in entry["steps"])]
        same = np.allclose(
            flat, [gym.spaces.flatten(space, np.array(x)) for x in theirs], atol=1e-6
        )
        return same and steps

    # A switches at random, so look for a seed under which it does so at the recorded step.
    steps = next(filter(None, map(replay, range(200 if "letter" in entry["name"] else 1))))
    for (_, reward, terminated, _, info), step in zip(steps, entry["steps"], strict=True):
        state, counters = info["reqward"]["machine"]
        assert (state, [*counters.values()]) == (states[step["state"]], step["counters"])
        assert (reward, terminated) == (pytest.approx(step["reward"], abs=1e-5), step["done"])


def test_the_offices_doors():
    env, moves = gym.make("reqward/OfficeWorld-v0").unwrapped, ((0, 1), (1, 0), (0, -1), (-1, 0))
    paths, doors = [(tuple(env.reset()[0]), [])], set()
    for here, path in paths:
        for action, move in enumerate(moves):
            env.reset()
            there = tuple([env.step(each)[0] for each in (*path, action)][-1])
            crosses = np.any(np.add(here, move) // 3 != np.array(here) // 3)
            assert there == tuple(np.add(here, move)) or (crosses and there == here)
            if crosses and there > here:
                doors.add((*here, *there))
            if there not in dict(paths):
                paths.append((there, [*path, action]))
    assert (paths[0][0], len(paths)) == ((2, 1), 12 * 9)
    assert doors == {
        *((x, y, x + 1, y) for x in (2, 5, 8) for y in (1, 7)),
        *((x, 5, x, 6) for x in (1, 4, 7, 10)),
        *((x, 2, x, 3) for x in (1, 10)),
    }


def test_a_discrete_pucks_target_is_seen_before_it_moves():
    env, arrivals = gym.make("reqward/PuckWorld-v0", discrete=True).unwrapped, 0
    before = env.reset(seed=0)[0].reshape(6, 2)
    for action in np.random.default_rng(0).integers(4, size=500):
        after = env.step(action)[0].reshape(6, 2)
        reached = np.hypot(*(before[2:5] - before[0]).T) < 0.15
        np.testing.assert_array_equal((before[2:5] != after[2:5]).any(axis=1), reached)
        before, arrivals = after, arrivals + reached.sum()
    assert arrivals > 5
