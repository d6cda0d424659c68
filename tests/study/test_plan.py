import pytest
from study_support import STUDY, TASK, write_study

from reqward import InputError
from reqward.study.plan import bundled_studies, load_study
from reqward.task.load import parse_task

LAYERS = """\
seeds: [7, 3]
steps: 1e3
horizon: 5
train: {net: [8], options: {gamma: 0.9}}
evaluation: {horizon: 50, randomize: null}
tasks:
  - slider.yaml
  - task: slider.yaml
    name: far
    steps: 2000
    horizon: 6
    env: {kwargs: {gain: 2}}
    reward: {window: 3}
    randomize: {sensor_noise: 0.1}
    train: {options: {gamma: 0.8, n_epochs: null}}
    evaluation: {constants: {goal: 0.1}, env: {kwargs: {track: wet}}}
methods:
  - BHNR
  - {name: no-comfort, reward: {method: hprs, comfort: false}}
  - {name: tltl, train: {options: {gamma: 1.0}}}
  - {name: sac, reward: env, train: {algorithm: sac}}
"""


def test_changes_apply_from_study_to_task_to_method_and_then_to_the_evaluation(tmp_path):
    study = load_study(write_study(tmp_path, LAYERS))
    cells = {(cell.task, cell.method): cell for cell in study.experiments}
    tasks = {key: parse_task(cell.training.text) for key, cell in cells.items()}
    assert study.seeds == [7, 3]
    assert [(t.train.steps, t.horizon) for t in tasks.values()] == [(1000, 5)] * 4 + [(2000, 6)] * 4
    assert all(task.train.plain and task.train.net == [8] for task in tasks.values())
    gammas = [task.train.options.get("gamma") for task in tasks.values()]
    assert gammas == [0.9, 0.9, 1.0, None, 0.8, 0.8, 1.0, None]
    assert [t.reward.method for t in tasks.values()] == ["bhnr", "hprs", "tltl", "env"] * 2
    assert [t.reward.comfort for t in tasks.values()] == [True, False, True, True] * 2
    assert tasks["far", "sac"].train.options == {}  # PPO's would be refused

    trained, cell = tasks["far", "BHNR"], cells["far", "BHNR"]
    assert (trained.reward.window, trained.env.kwargs) == (3, {"gain": 2})
    assert trained.randomize
    assert list(trained.train.options) == ["n_steps", "batch_size", "learning_rate", "gamma"]
    final = parse_task(cell.evaluation.text)
    assert (final.horizon, final.env.kwargs) == (50, {"gain": 2, "track": "wet"})
    assert not final.randomize
    assert (cell.episodes, cell.evaluation.definition["constants"]) == (50, {"goal": 0.1})
    assert cell.training.definition["constants"] == {"goal": 0.4}


def test_a_definition_ignores_layout_and_covers_the_files_that_a_task_names(tmp_path):
    def definition(task):
        return load_study(write_study(tmp_path, task=task)).experiments[0].training.definition

    assert definition(TASK) == definition(f"# a note\ndescription: new\n{TASK}")
    track, fact = tmp_path / "track.csv", tmp_path / "fact.vnnlib"
    env = f"{{id: Slider-v0, kwargs: {{track: [{track}]}}}}\nproperties: [fact.vnnlib]"
    seen = []
    for points, bound in (("0,0", 1), ("0,1", 1), ("0,1", 2)):
        track.write_text(points)
        fact.write_text(f"(declare-const X_0 Real) (assert (<= X_0 {bound}))")
        seen.append(definition(TASK.replace("study_support:Slider-v0", env)))
    assert seen[0] != seen[1] != seen[2]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("seeds: 2", "seed: 2", 3, 'unknown key "seed".\n  Did you mean "seeds"'),
        ("seeds: 2", "", 1, "seeds is missing"),
        ("seeds: 2", "seeds: 0", 3, "from 1 to 1000"),
        ("seeds: 2", "seeds: 10000000000", 3, "from 1 to 1000"),
        ("seeds: 2", "seeds: [1, 1]", 3, "listed twice"),
        ("seeds: 2", "seeds: [-1]", 3, "greater than or equal to 0"),
        ("seeds: 2", "seeds: 2\nversion: 2", 4, "Upgrade Reqward"),
        ("seeds: 2", "seeds: !!python/name:os.system", 3, "tags"),
        ("steps: 128", "", 1, "no budget"),
        ("episodes: 20", "episodes: 0", 5, "greater than or equal to 1"),
        ("episodes: 20", "reward: tltl", 5, 'only an entry of "methods"'),
        ("episodes: 20", "train: {plain: false}", 5, "same budget"),
        ("episodes: 20", "train:\n  nett: [4]", 6, 'Did you mean "net"'),
        ("episodes: 20", "evaluation:\n  train: {}", 6, 'unknown key "train" in evaluation'),
        ("episodes: 20", "evaluation:\n  constants: {gaol: 1}", 6, 'Did you mean "goal"'),
        ("episodes: 20", "constants: {goal: oops}", 1, "slider, hprs: .*oops"),
        ("tltl", "tlt", 2, 'names no reward method.\n  Did you mean "tltl"'),
        ("tltl", "hprs", 2, "listed twice"),
        ("tltl", "{name: x, reward: hrps}", 2, 'Did you mean "hprs"'),
        ("tltl", "{name: tltl, train: {steps: 9}}", 2, "same budget"),
        ("tltl", "{name: tltl, steps: 9}", 2, 'unknown key "steps"'),
        ("tltl", "3", 2, "should be a mapping"),
        ("[hprs, tltl]", "[]", 2, "at least 1 item"),
        ("slider.yaml", "cartpol", 1, 'Did you mean "cartpole"'),
        ("slider.yaml", "slider.yaml, ./slider.yaml", 1, "listed twice"),
        (STUDY, "- a list", None, "a study file is"),
        (STUDY, TASK, None, "a study file is"),
    ],
)
def test_a_fault_is_reported_with_its_line(tmp_path, old, new, line, message):
    path = write_study(tmp_path, STUDY.replace(old, new))
    with pytest.raises(InputError, match=message) as caught:
        load_study(path)
    assert (str(caught.value.file), caught.value.line) == (str(path), line)


def test_a_fault_in_a_task_is_placed_in_the_task(tmp_path):
    with pytest.raises(InputError, match=r"slider\.yaml:2: horizon"):
        load_study(write_study(tmp_path, task=TASK.replace("horizon: 4", "horizon: x")))


def test_too_many_runs_are_refused(tmp_path):
    tasks = ", ".join(f"{{task: slider.yaml, name: t{n}}}" for n in range(6))
    text = STUDY.replace("slider.yaml", tasks).replace("seeds: 2", "seeds: 1000")
    with pytest.raises(InputError, match="12,000 runs are over the limit"):
        load_study(write_study(tmp_path, text))


def test_a_bundled_study_is_found_by_name(tmp_path, monkeypatch):
    write_study(tmp_path)
    monkeypatch.setattr("reqward.study.plan._BUNDLED", tmp_path)
    assert load_study("study").experiments[0].task == "slider"
    with pytest.raises(InputError, match='Did you mean "study"'):
        load_study("stud")


def test_the_bundled_studies_can_be_read():
    assert [name for name in bundled_studies() if not load_study(name).experiments] == []
