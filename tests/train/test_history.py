"""Checkpoints keep their own names and plain lists."""

import json
from itertools import pairwise

import pytest
from support import ROOT

from reqward.train.history import NO_POLICY, History, SelectionKey
from reqward.train.reintrainer.feedback import FeedbackState


def test_a_stored_history_is_written_as_it_was_read():
    stored = json.loads((ROOT / "tests/fixtures/run-auto-v1/checkpoint.json").read_text())
    history = History.from_record(stored["history"])

    assert history.best_key.success == stored["history"]["best_merit"][2]
    assert history.to_record() == stored["history"]


@pytest.mark.parametrize("stored", [[], [False, 1, 0.5, 0.25, -3], [True, 0, 0, 0, -3, -7.5]])
def test_a_key_is_stored_as_a_plain_list(stored):
    written = SelectionKey.from_list(stored).to_list()
    assert (type(written), written) == (list, stored)


def test_keys_are_ordered_as_their_stored_lists():
    lists = [
        [],
        [False, 0, 0, 0, 9],
        [False, 0, 0, 0, 9, -5],
        [False, 1, 1, 1, 0],
        [True, *[0] * 4],
    ]
    keys = [SelectionKey.from_list(stored) for stored in lists]

    assert all(a < b for ordered in (lists, keys) for a, b in pairwise(ordered))
    assert keys[0] == NO_POLICY


def test_synthetic_observations_keep_their_stored_name():
    record = (state := FeedbackState(synthetic=[[0.5]])).to_record()
    assert (record["drills"], FeedbackState.from_record(record)) == ([[0.5]], state)
