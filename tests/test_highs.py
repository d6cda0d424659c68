import subprocess
import sys
from pathlib import Path

import pytest
from support import small_network, vnnlib

from reqward import highs, verify_network

UNBOUNDED = "(assert (>= (- X_0 X_1) 0)) (assert (<= (+ X_0 X_1) -1)) (assert (>= Y_0 0.5))"


def test_a_caller_may_have_used_it_with_more_threads():
    script = """
import highspy
from test_highs import UNBOUNDED, small_network, verify_network, vnnlib
theirs = highspy.Highs()
theirs.setOptionValue("output_flag", False)
theirs.setOptionValue("threads", 2)
theirs.addVar(0, 1)
assert theirs.run() == highspy.HighsStatus.kOk
print(verify_network(small_network(), vnnlib(2, 1, UNBOUNDED)).verdict)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(__file__).parent
    )
    assert done.stdout == "proven\n", done.stderr


def test_a_failing_solver_is_named_as_the_reason(monkeypatch):
    monkeypatch.setattr("reqward.verify.network.program.run", lambda _: False)
    answer = verify_network(small_network(), vnnlib(2, 1, UNBOUNDED))
    assert answer.verdict == "unknown"
    assert "HiGHS" in answer.reason


def test_a_misspelt_option_is_not_passed_over():
    with pytest.raises(ValueError, match="refuses the option"):
        highs.solver(presolver="off")
