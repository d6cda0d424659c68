import errno
import resource

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reqward.train.events import EventLog


def test_tensorboard_reads_the_figures(tmp_path):
    log = EventLog(tmp_path)
    log.write({"eval/S": 0.5, "eval/score": 1}, 10)
    log.write({"eval/S": 0.75}, 20)

    events = EventAccumulator(str(tmp_path)).Reload()

    assert [(e.step, e.value) for e in events.Scalars("eval/S")] == [(10, 0.5), (20, 0.75)]
    assert [(e.step, e.value) for e in events.Scalars("eval/score")] == [(10, 1)]


def test_a_full_disk_raises_an_error_that_names_the_file(tmp_path):
    log, limits = EventLog(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        with pytest.raises(OSError, match=r"events\.out\.tfevents") as caught:
            log.write({"eval/S": 0.5}, 10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
