"""The learning node under a lifecycle manager, and with the CLIPS-Executive's parameters."""

import json
import signal
import time

import pytest
import yaml
from cx_nodes import HANGING, PATIENT, PLAN, ROOT, SECONDS, selected, until
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter

from reqward.symbolic.worlds import read_rules

MANAGED = PATIENT | {"autostart": False}
STORED = ROOT / "tests/fixtures/run-symbolic-v1"  # of blocksworld
# The names and values of the CLIPS-Executive's example, which it gives to all nodes.
UPSTREAM = {
    "env": {"entrypoint": "cx_rl_gym.cx_rl_gym:CXRLGym"},
    "model": {
        "batch_size": 128, "ent_coef": 0.01, "gae_lambda": 0.95, "gamma": 0.99,
        "learning_rate": 0.0003, "max_grad_norm": 0.5, "n_robots": 1, "n_steps": 5, "seed": 42,
        "verbose": 1, "vf_coef": 0.5, "wait_for_all_robots": False,
    },
    "model_name": "cx_rl_agent",
    "training": {"max_episodes": 100, "retraining": False, "timesteps": 10},
}  # fmt: skip


class Manager:
    def __init__(self, ask):
        self._ask = ask

    def state(self):
        reply = self._ask(GetState, "get_state")
        return reply and reply.current_state.label

    def change(self, label):
        request = ChangeState.Request()
        request.transition.label = label
        return self._ask(ChangeState, "change_state", request, SECONDS).success

    def set(self, name, value):
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        assert self._ask(SetParameters, "set_parameters", request, SECONDS).results[0].successful


@pytest.fixture
def manager(ask):
    return Manager(ask)


def test_it_starts_itself_and_trains_with_the_clips_executives_parameters(node, tmp_path):
    config = tmp_path / "theirs.yaml"
    config.write_text(yaml.safe_dump({"/**": {"ros__parameters": UPSTREAM}}))
    executive = node("executive", config)
    assert node("learner", config, storage_dir=tmp_path, **PATIENT).wait(SECONDS) == 0
    run = tmp_path / "cx_rl_data/trained_agents/cx_rl_agent"
    assert json.loads((run / "training.json").read_text())["steps"] == 10
    assert json.loads((run / "run.json").read_text())["seed"] == 42
    options = yaml.safe_load((run / "task.yaml").read_text())["train"]["options"]
    assert (options["n_steps"], options["learning_rate"], options["max_episodes"]) == (5, 3e-4, 100)
    assert "training has ended" in executive.log.read_text()


def test_training_pauses_while_inactive_and_then_resumes(node, manager, status, tmp_path):
    steps, hangs_at = 50, 40  # the count includes up to 20 actions that try the task
    (rules := tmp_path / "hanging.clp").write_text(
        read_rules("blocksworld") + HANGING.format(hangs_at)
    )
    node("executive", world=rules)
    learner = node("learner", storage_dir=tmp_path, **MANAGED | {"training.timesteps": steps})
    assert until(manager.state, learner) == "unconfigured"
    assert not manager.change("activate")
    assert manager.change("configure")
    assert manager.change("activate")
    until(lambda: status().total_steps == hangs_at, learner)
    assert status().model_loaded

    assert manager.change("deactivate")
    until(lambda: "The run is saved at step" in learner.log.read_text(), learner)
    paused = status()
    time.sleep(1)
    assert (manager.state(), status(), paused.model_loaded) == ("inactive", paused, False)

    assert manager.change("activate")
    assert learner.wait(SECONDS) == 0
    record = tmp_path / "cx_rl_data/trained_agents/blocksworld/training.json"
    assert json.loads(record.read_text())["steps"] == steps
    assert f"step 0 of {steps}" not in learner.log.read_text().split("The run is saved")[1]


def test_a_managed_node_outlives_its_failures_and_decides_only_while_active(
    node, manager, status, asker, tmp_path
):
    def deciding():
        served = asker.get_service_names_and_types_by_node("cx_rl_node", "/")
        return "/cx_rl_node/exec_action_selection" in dict(served)

    settings = MANAGED | {"env.patience": 1, "rl_mode": "EXECUTION", "storage_dir": tmp_path}
    learner = node("learner", **settings)
    until(manager.state, learner)
    assert not manager.change("configure")
    assert (manager.state(), status().mode) == ("unconfigured", "")
    assert "there is no trained policy here" in learner.log.read_text()

    manager.set("model_name", str(STORED))
    assert manager.change("configure")
    assert manager.change("activate")
    until(lambda: manager.state() == "inactive", learner)
    assert "the executive has not answered" in learner.log.read_text()

    executive = node("executive")
    assert manager.change("cleanup")
    manager.set("env.patience", 60)
    assert manager.change("configure")
    until(lambda: "serving" in executive.log.read_text() and status().mode, executive)
    assert (deciding(), status().model_loaded, selected(executive)) == (False, False, [])
    assert manager.change("activate")
    until(lambda: "the episode has ended" in executive.log.read_text(), executive, learner)
    assert selected(executive) == PLAN
    until(deciding, learner)

    assert manager.change("deactivate")
    until(lambda: not deciding(), learner)
    assert manager.change("shutdown")
    assert manager.state() == "finalized"
    learner.send_signal(signal.SIGINT)
    assert learner.wait(SECONDS) == 0


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"rl_mode": "TRAINNG"}, 'Did you mean "TRAINING"'),
        ({"model.gama": 0.5}, 'Did you mean "model.gamma"'),
    ],
)
def test_a_node_that_starts_itself_exits_on_a_bad_parameter(node, parameters, message):
    learner = node("learner", **parameters)
    assert learner.wait(SECONDS) == 2
    assert message in learner.log.read_text()
