import json
import pickle

import jsonschema
import pytest
from ruamel.yaml import YAML
from support import CARTPOLE, DATA, HALVING, ROOT, needs_data, task

from reqward import InputError, load_task
from reqward.task.revise import revise
from reqward.task.schema import TaskFile

FAULTS = [
    ("abs(theta) <= 0.21", "abs(thta) <= 0.21", 'Did you mean "theta"'),
    ("- ensure abs(x)", "- ensur abs(x)", 'Did you mean "ensure"'),
    ("horizon: 250", "horizn: 250", 'Did you mean "horizon"'),
    ("horizon: 250", "horizon: -1", "greater than or equal to 1"),
    ("horizon: 250", "horizon: .nan", "NaN"),
    ("horizon: 250", "horizon: !!python/object:os.system x", "tags"),
    ("horizon: 250", "env: again", "duplicate key"),
    ("version: 1", "version: 2", "Upgrade"),
    ("fallback: [0]", "train: {algorithm: pop}", 'Did you mean "ppo"'),
    ('fn: "obs[0]"', "fn: obs[0]", "put quotes"),
    ('fn: "obs[0]"', 'fn: "obs[1]"', "Names mean the true state"),
    ('fn: "obs[0]"', 'fn: "obs[7]"', "does not exist"),
    ('fn: "obs[0]"', 'fn: "env._secret"', "underscore"),
    ("min: -2.4, max: 2.4", "min: 3, max: 2.4", "min below max"),
    ("conquer abs(x) <= 0.1", "conquer abs(x)", "where a condition is needed"),
    ("conquer abs(x) <= 0.1", "conquer x < 0 during [1, 2]", 'goes with "ensure"'),
    ("conquer abs(x) <= 0.1", "ensure x < 0 during [6, 7]", "no step of an episode"),
    ("conquer abs(x) <= 0.1", "ensure limit < 3", "names no variable"),
    ("conquer abs(x) <= 0.1", "ensure abs(x) <= limit", "listed twice"),
    ("x: x + dt * v", "x: prev(x)", "not available here"),
    ("x: x + dt * v", "y: x", '"y" is not a state'),
    ("action: [u]", "action: [dt]", "already in use"),
    ("x: [-0.5, 0.5]", "x: [0.5, -0.5]", "reversed"),
    ("x: [-0.5, 0.5]", "x: [-inf, 0.5]", "finite"),
    ("x: [-0.5, 0.5], ", "", "leaves out x"),
]


@pytest.mark.parametrize(("old", "new", "message"), FAULTS)
def test_a_fault_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        task(CARTPOLE.replace(old, new))
    assert caught.value.file == "task.yaml"
    assert caught.value.line == CARTPOLE[: CARTPOLE.index(old)].count("\n") + 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "YAML mapping"),
        ("a: " + "[" * 3000, "nesting"),
        ("a: &a [*a]", "alias|unknown key"),
        (
            "k0: &k0 [1,1,1,1,1,1]\n"
            + "".join(f"k{i + 1}: &k{i + 1} [{f'*k{i},' * 9}]\n" for i in range(9)),
            "aliases",
        ),
        ("#" * 300_000, "limit"),
        ("variables: {a: b, b: a}\nspecs: [ensure a > 0]", "circle"),
        ("variables: {a: 'obs[0]'}", "no specs"),
    ],
    ids=range(7),
)
def test_limits_and_shapes(text, message):
    with pytest.raises(InputError, match=message):
        task(text)


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "tâche 1.yaml"
    text = CARTPOLE.replace("- ensure", "- Ensure").replace("ppo", "PPO").replace("400000", "4e5")
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode())
    loaded, clean = load_task(path), load_task("cartpole")
    assert [r.condition for r in loaded.requirements] == [r.condition for r in clean.requirements]
    assert (loaded.plant, loaded.train) == (clean.plant, clean.train)


def test_both_spellings_mean_the_same():
    theirs = task("""
        notes: kept by the author
        specs: ['ensure abs "x" <= "limit"', 'achieve "x" > -1e-3', 'encourage exp "x" >= -"limit"']
        constants: [{name: half, value: 1.2}, {name: limit, value: "2 * half"}]
        variables: [{name: x, fn: "state[0]", min: -3, max: 3, description: position}]
    """)
    ours = task("""
        specs: [ensure abs(x) <= 2.4, achieve x > -0.001, encourage exp(x) >= -2.4]
        variables: {x: {fn: "obs[0]", min: -3, max: 3}}
    """)
    assert [r.condition for r in theirs.requirements] == [r.condition for r in ours.requirements]
    assert theirs.signals == ours.signals


def test_windows_are_in_seconds_if_there_is_a_period():
    text = HALVING.replace("1.5", "1.5 during [0.6, 1.0]").replace(
        "  next", "  period: 0.2\n  next"
    )
    assert task(text).requirements[0].steps == (3, 5)


@needs_data
def test_the_invalid_auto_shaping_file_is_refused_by_name():
    with pytest.raises(InputError, match=r'\.yaml:2: .*unknown name "x"'):
        load_task(DATA / "auto_shaping" / "LunarLander-v2_undefined_variable.yaml")


def test_ranges_are_written_back_with_comments_kept():
    before = task(
        HALVING.replace("{x: [-2, 2]}", "[x]  # metres")
        .replace("specs:", "variables: {e: x**2}\nspecs:")
        .replace("prove:", "  - encourage e + norm(obs) <= 1\nprove:")
    )
    assert before.without_range() == ["x", "e", "norm(obs)"]
    after = task(revise(before, ranges=dict.fromkeys(before.without_range(), (0.0, 4.0))).text)
    assert {(v.low, v.high) for v in after.variables.values()} == {(0, 4)}
    assert "# metres" in after.text
    assert pickle.loads(pickle.dumps(after)).plant.sha256 == before.plant.sha256


def test_the_json_schema_is_current_and_fits_real_files():
    schema = json.loads((ROOT / "docs" / "task.schema.json").read_text())
    assert schema == TaskFile.model_json_schema()
    files = sorted((DATA / "auto_shaping").glob("*.yaml"))
    for text in (CARTPOLE, HALVING, *(path.read_text() for path in files)):
        jsonschema.validate(YAML(typ="safe").load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"horizn": 3}, schema)
