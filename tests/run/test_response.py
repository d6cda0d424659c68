"""What a run shows a control engineer, and when it gives its verdict."""

import pytest
from support import HALVING, cli, linear_policy, saved, task

from reqward import run_task
from reqward.evidence.run_folder import RunFolder
from reqward.run.response import compare_with_lqr

FROM_ONE = HALVING.replace("{x: [-1, 1]}", "{x: 1}").replace("[u]", "{u: [-2, 2]}")


def test_the_measures_by_hand():
    """x goes 1, -1/2, 1/4, ..., so |x| <= 0.1 from step 4; and u = -3 x / 2."""
    found = compare_with_lqr(
        task(FROM_ONE.replace("abs(x) <= 1.5", "x <= 9")), linear_policy(-1.5).network
    )
    ours, actions = found["controller"], [-1.5 * (-0.5) ** k for k in range(6)]
    assert (ours["met"], ours["settling"]) == (1, 4)
    assert ours["overshoot"]["x"] == pytest.approx((1 / 2 + 1 / 64) / (1 - 1 / 64))
    assert ours["actions"]["u"][0] == pytest.approx(actions, rel=1e-4)
    assert ours["effort"]["u"] == pytest.approx((sum(u * u for u in actions) / 6) ** 0.5, rel=1e-3)
    assert ours["movement"]["u"] == pytest.approx(2.25 * (1 + 1 / 2 + 1 / 4 + 1 / 8 + 1 / 16))
    assert found["lqr"]["met"] == 1


def test_a_controller_that_misses_the_target_never_settles():
    ours = compare_with_lqr(task(FROM_ONE), linear_policy(-0.1).network)["controller"]
    assert (ours["met"], ours["settling"]) == (0, None)


def test_the_report_has_them_and_the_verdict_comes_before_it(tmp_path):
    cart = task("""
        plant: {state: [x, v], action: [u], next: {x: x + 0.1 * v, v: v + 0.1 * u}}
        specs: [conquer abs(x) <= 0.1]
        prove: {start: {x: [-1, 1], v: 0}}
    """)
    folder, seen = RunFolder(tmp_path), []
    run_task(cart, out=tmp_path, on_verdict=lambda p: seen.append((p, folder.read("episodes"))))
    assert seen == [(folder.read("result")["proof"], None)]
    page = folder.report.read_text()
    for part in ("Settling time", "Overshoot of", "Effort of", "<th>LQR", "Phase plane: v over x"):
        assert part in page
    assert 'alt="Chart: u"' in page


def test_the_command_prints_the_verdict_first(tmp_path):
    lines = cli("run", saved(tmp_path / "t.yaml", HALVING), cwd=tmp_path).stdout.splitlines()
    assert lines[0].startswith("Proven")
    assert lines[-1].startswith("Report")
