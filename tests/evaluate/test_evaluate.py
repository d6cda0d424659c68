import pytest
from support import CARTPOLE, HALVING, balancing_policy, linear_policy, policy, task

from reqward import InputError, check_task, draft_task, evaluate_policy, prove_policy

DISCRETE = (
    CARTPOLE.replace("reqward/CartPole-v0", "CartPole-v1")
    .replace("action: [u]", "choices: {u: [-1, 1]}")
    .replace("0.21", "0.2094")
)


@pytest.mark.parametrize(
    "text",
    [
        CARTPOLE,
        DISCRETE,
        CARTPOLE.replace("  env_state: state\n", ""),
        CARTPOLE.replace("gravity: 9.8, ", "").replace(
            "  let:", "  uncertain: {gravity: [9, 10]}\n  let:"
        ),
    ],
    ids=["bundled", "discrete", "observed", "uncertain"],
)
def test_a_true_plant_matches(text):
    result = check_task(task(text))
    assert result.mismatches == []
    assert result.transitions >= 1500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CARTPOLE.replace("9.8", "9.81"), "the next omega"),
        (CARTPOLE.replace("clip(u, -1, 1)", "u"), "the next v"),
        (CARTPOLE.replace("<= 0.21", "<= 0.5"), "ends the episode"),
        (DISCRETE.replace("0.2094", "0.21"), "ends the episode"),  # it ends at 0.20944
        (
            CARTPOLE.replace("  let:", "  observe: [x, 2 * v, theta, omega]\n  let:"),
            "observation 1",
        ),
    ],
    ids=["constant", "saturation", "end", "sliver", "observation"],
)
def test_a_mismatch_is_found_and_blocks_the_proof(text, message):
    assert message in " ".join(check_task(task(text)).mismatches)
    proof = prove_policy(task(text), balancing_policy())
    assert proof.verdict == "unknown"
    assert "does not match" in proof.reason


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("env_state: state", "env_state: stat", 'Did you mean "state"'),
        ("reqward/CartPole-v0", "CartPol-v1", "Did you mean"),
        ("reqward/CartPole-v0", "Pendulum-v1", "observes 3 numbers"),
    ],
)
def test_a_misfit_is_bad_input(old, new, message):
    with pytest.raises(InputError, match=message):
        check_task(task(CARTPOLE.replace(old, new)))


def test_rates_by_hand():
    """From x = 1 the state is 2^-t, so it is at most 0.3 on 5 of the 6 steps."""
    text = HALVING.replace("[-1, 1]", "1").replace("prove:", "  - encourage x <= 0.3\nprove:")
    result = evaluate_policy(
        task(text.replace("  next", "  reward: x\n  next")), linear_policy(-0.5), episodes=3
    )
    assert result.rates == pytest.approx({"S": 1, "S+T": 1, "S+T+C": 5 / 6})
    assert (result.score, result.env_return) == pytest.approx((1.5 + 5 / 24, 2 - 1 / 32))


def test_episodes_start_in_the_start_set():
    far = task(CARTPOLE.replace("[-0.5, 0.5]", "[2.41, 2.5]"))
    assert evaluate_policy(far, balancing_policy(), episodes=5).rates["S"] == 0


def test_evaluation_and_proof_stack_alike():
    stacked = task(HALVING + "stack: 2")
    for gains, good in (((0, -0.5), True), ((-0.9, 0), False)):  # oldest first
        assert (evaluate_policy(stacked, linear_policy(*gains)).rates["S+T"] == 1) == good
        assert (prove_policy(stacked, linear_policy(*gains)).verdict == "proven") == good


def test_discrete_actions_take_the_largest_output():
    net = policy(([[0, 0, 0, 0], [0.6, 0.85, 5.0, 1.2]], [0, 0], "linear"))
    assert evaluate_policy(task(DISCRETE), net, episodes=5).env_return == 250


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Rover-v0", "FrozenLake-v1"])
def test_a_draft_is_a_working_task(env_id):
    draft = task(draft_task(env_id))
    assert check_task(draft).ok
    assert draft.without_range() == []


def test_an_end_that_only_the_policy_reaches_blocks_the_proof():
    """The environment ends at 0.45, where random actions never get."""
    hill = """
        env: MountainCarContinuous-v0
        horizon: 150
        plant:
          state: [p, v]
          action: [u]
          let:
            speed: clip(v + 0.0015 * clip(u, -1, 1) - 0.0025 * cos(3 * p), -0.07, 0.07)
            place: clip(p + speed, -1.2, 0.6)
          next: {p: place, v: 0 if place <= -1.2 and speed < 0 else speed}
        specs: [achieve p >= GOAL]
        prove: {start: {p: -0.5, v: 0}}
    """
    swing = policy(([[0, 2000]], [0.5], "tanh"))
    assert prove_policy(task(hill.replace("GOAL", "0.45")), swing).verdict == "proven"
    assert "ends the episode" in prove_policy(task(hill.replace("GOAL", "0.55")), swing).reason
    assert (
        evaluate_policy(task(hill.replace("GOAL", "0.45")), swing, episodes=1).environment
        == "the plant"
    )
