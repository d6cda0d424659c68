import pytest
from support import cli, saved, task

from reqward import check_task, load_task, train_task
from reqward.task.revise import revise

LINE = """
horizon: 30
plant:
  state: {x: RANGE}
  action: [u]
  next: {x: x + 0.2 * u}
  reward: PAYS
specs: SPECS
reward: METHOD
prove: {start: {x: [-0.1, 0.1]}}
"""


def line(specs, span="[-8, 8]", method="hprs-strict", pays="0"):
    text = LINE.replace("RANGE", span).replace("SPECS", specs)
    return text.replace("METHOD", method).replace("PAYS", pays)


@pytest.mark.parametrize(
    ("text", "kind", "evidence", "fix"),
    [
        (line("[achieve x >= 0.11]", "[-0.12, 0.12]"), "range", "[-0.12, 0.12]", "min and max"),
        (line("[achieve floor(x / 3 + 0.5) >= 1]"), "flat", "30 of 30", "shrinks"),
        (line("[ensure x >= 0, achieve x >= 1]"), "reset", "broken at reset", "during"),
        (line("[achieve x >= 0]"), "reset", "met at reset", "conquer"),
        (
            line("[ensure x >= -0.5, achieve x >= 3]", method="env", pays="-1"),
            "crash",
            'breaks "ensure x >= -0.5"',
            "reward: hprs",
        ),
        (line("[achieve x >= 1]", method="env", pays="x"), "loitering", "never finishes", "hprs"),
        (
            line("[ensure x >= -0.3, achieve x >= 5]", method="pam")
            + "train: {options: {gamma: 0.9}}",
            "crash",
            "discounted by 0.9",
            "gamma: 1",
        ),
    ],
)
def test_each_fault_is_found_with_evidence_and_a_fix(text, kind, evidence, fix):
    (finding,) = check_task(task(text)).warnings
    assert (finding.kind, evidence in finding.evidence, fix in finding.fix) == (kind, True, True)


def test_a_strict_target_that_pays_for_ever_is_found():
    text = line("['achieve max(floor(x / 3), 0) > 0']")
    assert {finding.kind for finding in check_task(task(text)).warnings} == {"flat", "loitering"}


@pytest.mark.parametrize(
    "source",
    [
        task(line("[ensure x >= -0.5, achieve x >= 3, encourage abs(u) <= 0.5]")),
        task(line("[ensure abs(x) <= 2, conquer abs(x) <= 0.1]", "[0, 8]")),
        "cartpole",
        "cartpole-obstacle",
        "grid-world",  # under its discount of 0.9, a good start outweighs a late success
    ],
)
def test_a_sound_task_has_no_warning(source):
    assert check_task(source).warnings == []


def test_the_papers_reward_pays_for_a_crash_on_target_and_the_default_does_not():
    def crashes(source):
        return [finding for finding in check_task(source).warnings if finding.kind == "crash"]

    motor = load_task("dc-motor")
    (finding,) = crashes(revise(motor, reward="hprs"))
    assert "hprs-strict" in finding.fix
    assert crashes(motor) == []


def test_the_command_warns_but_succeeds(tmp_path):
    done = cli("check", saved(tmp_path / "t.yaml", line("[ensure x >= 0, achieve x >= 1]")))
    assert (done.returncode, 'Warning: "ensure x >= 0" is already' in done.stdout) == (0, True)


def test_a_slow_environment_is_not_played_for_long(monkeypatch):
    monkeypatch.setattr("reqward.check.trials.SECONDS", -1)
    assert check_task(task(line("[achieve x >= 0]"))).warnings == []


def test_a_machines_mistakes_are_among_the_warnings():
    machine = "events: {far: x >= 1}\nmachine: {states: {a: [{when: far, to: success}], b: []}}"
    found = check_task(task(line("[ensure x <= 7]") + machine)).warnings
    assert {finding.kind for finding in found} == {"machine"}
    assert any('"b"' in finding.evidence for finding in found)


def test_a_run_warns_before_it_learns(tmp_path):
    quick = line("[achieve x >= 0]") + "train: {envs: 1, plain: true, options: {n_steps: 8}}"
    with pytest.warns(UserWarning, match="already met at reset"):
        train_task(task(quick), out=tmp_path / "run", steps=8)
