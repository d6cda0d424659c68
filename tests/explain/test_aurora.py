"""A part of the Aurora study. Its own checks replay each witness and attack each bound."""

import importlib

import pytest
from support import DATA, ROOT, needs_data

pytestmark = needs_data


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "aurora")
    return importlib.import_module("study").Study(DATA / "aurora" / "aurora_icml.onnx", 30)


def test_the_verdicts(study):
    failing = (9, 10, 13)
    assert study.verdicts() == {n: "falsified" if n in failing else "proven" for n in range(7, 15)}


def test_the_five_questions(study):
    given = {"reach": 0.005, "tolerance": 0.5}
    study.lines("boundary", "11.a", 11, {"l": (2, 2.5, 0.5), "r": (6, 12, 0.01)}, given, 1)
    study.lines("intuitiveness", "9.c", 9, {"l_low": (1, 100, 0.1)}, {"l_high": 100}, 1)
    study.nearest_flip("11.b", (0, 1, 1))
    study.features((0, 1, 2), 0.1)
    assert min(study.check.counts.values()) >= 10
