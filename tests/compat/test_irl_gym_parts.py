from math import pi

import gymnasium as gym
import numpy as np
import pytest

from reqward import InputError
from reqward.compat.irl_gym.envs import StickbugEnv
from reqward.compat.irl_gym.support.stickbug.sb_base import SBBase
from reqward.compat.irl_gym.support.stickbug.sb_support import SBSupport
from reqward.compat.irl_gym.support.stickbug.spawn_flowers import Flower, Orchard
from reqward.compat.irl_gym.utils import collisions, tf

CENTER, QUARTER = np.array([1, 2, 3]), pi / 2
SURE = {"radius": 0.05, "probability": 1}


@pytest.mark.parametrize(
    ("rotation", "angle", "before", "after"),
    [
        (tf.x_rotation, QUARTER, (0, 1, 0), (0, 0, -1)),
        (tf.y_rotation, QUARTER, (0, 0, 1), (-1, 0, 0)),
        (tf.z_rotation, QUARTER, (1, 0, 0), (0, -1, 0)),
        (tf.xyz_rotation, (QUARTER, 0, QUARTER), (1, 0, 0), (0, 0, 1)),  # x to -y, and that to z
        (tf.zyx_rotation, (QUARTER, 0, QUARTER), (1, 0, 0), (0, -1, 0)),  # x stays, then to -y
    ],
)
def test_rotations_are_clockwise_about_the_centre(rotation, angle, before, after):
    assert rotation(list(CENTER + before), list(CENTER), angle) == pytest.approx(CENTER + after)


def test_z_rotation_origin_takes_an_offset():
    assert tf.z_rotation_origin([1, 0, 0], CENTER, QUARTER) == pytest.approx([1, 2 - 1, 3])


@pytest.mark.parametrize(
    ("solid", "inside", "outside"),
    [
        (collisions.BoundSphere(CENTER, 5), [(3, 4, 0)], [(3, 4, 0.1)]),
        (
            collisions.BoundBox3D(CENTER, (2, 2, 3), (1, 4, 3), 0.5),
            [(1.5, 2.5, -0.5)],
            [(1.6, 0, 0), (0, 0, -0.6)],
        ),
        (collisions.BoundRectPrism(CENTER, (1, 2, 3)), [(1, 2, 3)], [(-0.1, 1, 1), (1, 2, 3.1)]),
        (collisions.BoundCylinder(CENTER, 1, 4), [(1, 0, 4)], [(0, 0, 4.1), (0.8, 0.8, 1)]),
        (  # z turns to x, and that to -y
            collisions.BoundCylinder(CENTER, 1, 4, -QUARTER, QUARTER, end_sphere=True),
            [(0, -3, 0.9), (0, -4.9, 0)],
            [(0, 0.1, 0), (0, -4.9, 0.9)],
        ),
        (  # a side is cos 30° = 0.866 from the axis
            collisions.BoundHexPrism(CENTER, 1, 2, QUARTER),
            [(0, 0.99, 1), (0.86, 0, 1)],
            [(0.87, 0, 1), (0, 0, 2.1), (0, 0, -0.1)],
        ),
        (  # it looks along -y
            collisions.BoundPyramid(CENTER, (0.5, 0.25), 4, (QUARTER, 0, 0)),
            [(0.9, -2, 0.4)],
            [(1.1, -2, 0), (0, -2, 0.6), (0, -4.1, 0), (0, 1, 0)],
        ),
        (collisions.BoundEverything(), [(1e9, 0, 0)], []),
    ],
)
def test_solids(solid, inside, outside):
    assert isinstance(solid, collisions.BoundPoly)
    found = [solid.contains(CENTER + offset) for offset in (*inside, *outside)]
    assert found == [True] * len(inside) + [False] * len(outside)


def test_the_parts_together_move_and_see_as_the_environment_does():
    spots = [[x, y, z] for x in (1.5, 2, 2.5) for y in (-5, -4.5, -4) for z in (0.5, 1.5)]
    env = StickbugEnv(params={"orchard": {"flowers": spots}})
    base, support, flowers = SBBase(), SBSupport(), Orchard({"flowers": spots}).get_flowers()
    drive = {"mode": "velocity", "command": [0.2, 0.5, 0.4]}
    reach = {"TR": {"mode": "position", "command": [0, 0, 1.6, 2.0, -2.0, 0.1, 0]}}
    for _ in range(10):
        obs, *_ = env.step({"base": drive, "arms": reach})
        support.update(state := base.step(drive))
        arms, seen, _ = support.step(reach, flowers=flowers)
    assert {key: state[key] for key in obs["base"]} == obs["base"]
    assert any(seen.values())
    for name, arm in obs["arms"].items():
        assert arms[name]["position"] == pytest.approx(arm["position"])
        for ours in (seen, support.observe_flowers(), support.observe_flowers(flowers)):
            positions = [[f["position"].tolist() for f in x[name]] for x in (ours, obs["flowers"])]
            assert positions[0] == positions[1]


def test_the_base_carries_its_columns_and_takes_both_commands():
    base = SBBase({"pose": [1, 2, 0, QUARTER], "mem_offset": [0, 0.5, 0]})
    assert base.get_rel_support()["left"] == [0, 0.5, 0.3, QUARTER]  # 0.3 is the base's height
    assert base.get_abs_support()["right"] == pytest.approx([1 + 0.5, 2, 0.3, QUARTER])
    assert base.go_2_velocity([1, 0], 0.5)["velocity"] == [1 * 0.1, 0, 0, 0.5]  # max_accel * dt
    for _ in range(200):
        state = base.go_2_position([2, 3, 0])
    assert state["pose"] == pytest.approx([2, 3, 0, 0], abs=0.05)


def test_an_arm_pollinates_the_flower_at_its_hand_once():
    support = SBSupport({}, {"give_id": True})
    pollinate = {"TL": {"pollinate": True}}
    hand = support.step(pollinate)[0]["TL"]["position"][:3]  # there are no flowers yet
    far, near = (Flower(np.add(hand, d), 7, pollination_params=SURE) for d in (0.1, 0.02))
    assert support.step(pollinate, flowers=[far, near])[2]["TL"]["id"] == near.get_id() == 7
    assert (far.is_pollinated, near.is_pollinated) == (False, True)
    assert not support.step(pollinate, flowers=[far, near])[2]["TL"]
    assert near.get_pose()[0] is near.position


def test_the_support_refuses_what_the_robot_cannot_be():
    support = SBSupport()
    with pytest.raises(InputError, match="abreast"):
        support.update({"left": [1, 1, 0, 0], "right": [0, 0, 0, 0]})
    with pytest.raises(InputError, match='"left" and "right"'):
        support.update({"left": [0, 0, 0, 0]})
    with pytest.raises(InputError, match="same pollination_params"):
        support.step(flowers=[Flower([0, 0, 0]), Flower([0, 0, 1], pollination_params=SURE)])


def test_an_orchard_counts_and_finds_its_flowers():
    orchard = Orchard({"flowers": [[0, 0, 1], [0, 3, 1]]})
    [near] = orchard.get_flowers([0, 2, 1], 1.5)
    near.is_pollinated = True
    assert (near.position.tolist(), orchard.count_flowers()) == ([0, 3, 1], (2, 1))


def test_an_orchard_follows_numpys_seed():
    def first(seed):
        np.random.seed(seed)
        return Orchard().get_flowers()[0].position.tolist()

    assert first(0) == first(0) != first(1)


def test_get_fignum_gives_a_figure_that_render_plots_in():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    env = gym.make("irl_gym/StickbugEnv-v0", params={"render": "plot"}, render_mode="rgb_array")
    env.reset(seed=0)
    number = env.get_fignum()
    env.render()
    env.step({})
    picture = env.render()
    [shown] = pyplot.figure(number).axes[0].images
    assert np.array_equal(shown.get_array(), picture)
    env.close()
    assert not pyplot.fignum_exists(env.get_fignum())
