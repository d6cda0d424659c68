import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, saved, task
from worlds import BLOCKS, PLAN, STUCK

from reqward import InputError, evaluate_policy, run_task, train_task
from reqward.symbolic.worlds import with_rules
from reqward.task.load import examples, load_task

SMALL = examples()["blocksworld"].replace("{world: blocksworld}", "{world: mine.clp, episodes: 1}")
FIVE = BLOCKS.replace("?*blocks* = 4", "?*blocks* = 5")
NAMED = r"new facts clear\(block5\), .* and \d+ more; new actions pickup\(robot1#block5\)"


@pytest.fixture(autouse=True)
def _few_environments(monkeypatch):
    monkeypatch.setattr("reqward.evaluate.rollout.SIDE_BY_SIDE", 2)


def test_run_learns_the_optimal_plan_and_never_picks_a_masked_action(tmp_path):
    result = run_task("blocksworld", out=tmp_path / "run")
    assert (result["eval"]["env_return"], result["eval"]["rates"]["S+T"]) == (1200, 1)
    assert [action for *_, action in result["masking"]["plan"]] == PLAN
    assert result["masking"]["masked_picks"] == 0
    assert "mask allows" in (tmp_path / "run/report.html").read_text()


def test_hprs_alone_teaches_the_plan(tmp_path):
    saved(tmp_path / "mine.clp", BLOCKS)
    mine = saved(tmp_path / "t.yaml", SMALL.replace("reward: env", "reward: hprs"))
    result = train_task(mine, out=tmp_path / "run", steps=640)
    assert [action for *_, action in result["masking"]["plan"]] == PLAN
    assert result["eval"]["shaped_return"] == pytest.approx(2)  # 1 for the target, 1 of potential


def test_a_machine_over_facts_orders_the_work(tmp_path):
    """Neither tower is the one that the rules pay for, and only the machine says which is first."""
    staged = task("""
    env: {id: reqward/Symbolic-v0, kwargs: {world: blocksworld, episodes: 1}}
    horizon: 10
    events:
      first: fact("on(block3#block4)")
      second: fact("on(block1#block2)")
    machine:
      otherwise: stay
      states:
        one: [{when: second, to: failure}, {when: first, to: two}]
        two: [{when: second, to: success}]
    train: {algorithm: maskable-ppo, options: {n_steps: 128}}
    """)
    plan = train_task(staged, out=tmp_path / "run", steps=640)["masking"]["plan"]
    *earlier, last = (action for *_, action in plan)
    assert "stack(robot1#block3#block4)" in earlier
    assert last == "stack(robot1#block1#block2)"


def test_the_rules_travel_with_the_run_and_a_changed_domain_is_named(tmp_path):
    rules, mine = saved(tmp_path / "mine.clp", BLOCKS), saved(tmp_path / "t.yaml", SMALL)
    earned = train_task(mine, out=tmp_path / "run", steps=10)["eval"]["env_return"]
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    saved(rules, FIVE)
    with pytest.raises(InputError, match=NAMED):
        train_task(mine, out=moved, steps=20)
    with pytest.raises(InputError, match=NAMED):
        evaluate_policy(with_rules(load_task(mine)), moved / "policy.onnx")
    rules.unlink()
    assert (
        evaluate_policy(moved / "task.yaml", moved / "policy.onnx", episodes=1).env_return == earned
    )
    assert train_task(moved / "task.yaml", out=moved, steps=20)["steps"] == 20


def test_a_robot_that_never_answers_leaves_a_checkpoint_that_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "reqward.run.opening.diagnose", lambda *_: []
    )  # it would meet the fault first
    # robot2 hangs from the third episode of each environment on.
    late = "(cx-rl-node (episode ?e)) (test (or (< ?e 3) (neq ?robot robot2)))"
    rules = STUCK.replace("(test (neq ?robot robot2))", late)
    ask = "(defrule ask (rl-reset-env (state DONE)) => (assert (rl-get-status)))"
    saved(tmp_path / "mine.clp", rules + ask)
    text = examples()["logistics"].replace("world: logistics", "world: mine.clp, episodes: 1")
    mine, run = saved(tmp_path / "t.yaml", text), tmp_path / "run"
    with pytest.raises(InputError, match=r"robot2 has not finished fetch.*\n.*saved at step 35,"):
        train_task(mine, out=run, steps=50)
    assert train_task(mine, out=run)["steps"] == 50
    assert json.loads((run / "training.json").read_text())["episodes"] == 2 + 1


def test_a_stored_run_still_opens_and_resumes(tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/run-symbolic-v1", tmp_path / "run")
    assert evaluate_policy(run / "task.yaml", run / "policy.onnx", episodes=1).env_return == 1200
    assert train_task(run / "task.yaml", out=run, steps=1010)["steps"] == 1010
    other = examples()["blocksworld"].replace("blocksworld}", "blocksworld, globals: {blocks: 5}}")
    with pytest.raises(InputError, match=NAMED):
        evaluate_policy(task(other), run / "policy.onnx")


@settings(max_examples=15)
@given(st.text(st.sampled_from('a (;#:"\\-|é\n\t\x0c\x85\u2028'), min_size=1))
def test_any_text_is_carried_exactly(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("world")
    (folder / "mine.clp").write_bytes(text.encode())
    assert with_rules(load_task(saved(folder / "t.yaml", SMALL))).env.kwargs["rules"] == text
