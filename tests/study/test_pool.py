import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from study_support import wait_until

from reqward import InputError
from reqward.study.pool import Failure, open_workers, run_jobs

# Workers must be able to import a job's function, so these tests use the standard library's.
NOTE = "import os; open({!r}, 'a').write(f'{{os.getpid()}} ')"
PARENT = """
import contextlib, sys
from reqward.study.pool import run_jobs
from reqward.study.processes import LocalWorkers
with contextlib.closing(LocalWorkers(2)) as workers:
    list(run_jobs(workers, exec, [sys.argv[1] + "; import time; time.sleep(600)"] * 2))
"""


def test_a_job_that_always_kills_its_worker_fails_alone_after_three_attempts(tmp_path):
    deaths, errors = tmp_path / "deaths", tmp_path / "errors"
    jobs = [
        NOTE.format(str(deaths)) + "; os.kill(os.getpid(), 9)",
        NOTE.format(str(errors)) + "; 1/0",
    ]
    with closing(open_workers(2, None)) as workers:
        results = dict(run_jobs(workers, exec, [*jobs, "pass", "raise SystemExit(7)"]))
        threads = dict(run_jobs(workers, os.getenv, ["MKL_NUM_THREADS"]))
    cause = "its worker was lost 3 times; the last was ended by signal 9."
    assert results[0] == Failure(cause, lost=True)
    assert results[1].cause == "ZeroDivisionError: division by zero"
    assert (results[2], results[3].cause, threads) == (None, "SystemExit: 7", {0: "1"})
    assert [len(path.read_text().split()) for path in (deaths, errors)] == [3, 1]


def test_workers_are_reused():
    with closing(open_workers(1, None)) as workers:
        ids = {pid for _, pid in run_jobs(workers, os.readlink, ["/proc/self"] * 3)}
    assert len(ids - {str(os.getpid())}) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_parent(stop, tmp_path):
    log = tmp_path / "log"
    log.touch()
    command = [sys.executable, "-c", PARENT, NOTE.format(str(log))]
    parent = subprocess.Popen(
        command,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    )
    try:
        wait_until(lambda: len(log.read_text().split()) == 2)
        parent.send_signal(stop)
        parent.wait(60)
    finally:
        parent.kill()
    wait_until(lambda: not any(map(_running, log.read_text().split())), 60)


def _running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_the_number_of_jobs_is_checked():
    with pytest.raises(InputError, match="jobs must be from 1 to 1024"):
        open_workers(0, None)


def test_a_worker_that_died_while_it_was_idle_is_replaced():
    with closing(open_workers(1, None)) as workers:
        [(_, first)] = run_jobs(workers, os.readlink, ["/proc/self"])
        os.kill(int(first), signal.SIGKILL)
        wait_until(lambda: not _running(first))
        [(_, second)] = run_jobs(workers, os.readlink, ["/proc/self"])
    assert int(second) != int(first)
    assert not _running(second)
