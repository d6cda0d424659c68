"""The docstrings of the public names: each documents its arguments, and its example runs."""

import copy
import doctest
import inspect
import re
import shutil

import pytest

import reqward
from reqward.task.load import examples as bundled

FUNCTIONS = [name for name in reqward.__all__ if inspect.isfunction(getattr(reqward, name))]


@pytest.fixture(scope="module")
def earlier_runs():
    return {}


@pytest.fixture
def _training_once(earlier_runs, monkeypatch, tmp_path_factory):
    """Many examples begin by training a bundled task. A call that has been made before gets a
    copy of that one's folder and result."""

    def reusing(function):
        def call(task, **options):
            if not (isinstance(task, str) and task in bundled() and "out" in options):
                return function(task, **options)
            if (key := repr((function, task, options))) not in earlier_runs:
                result, kept = function(task, **options), tmp_path_factory.mktemp("kept") / "run"
                earlier_runs[key] = result, shutil.copytree(options["out"], kept)
            result, kept = earlier_runs[key]
            shutil.copytree(kept, options["out"], dirs_exist_ok=True)
            return copy.deepcopy(result)

        return call

    for name in ("run_task", "train_task"):
        monkeypatch.setitem(vars(reqward), name, reusing(getattr(reqward, name)))


def examples(name):
    """Those of a function, or of a class and its methods, each with no names defined."""
    thing = reqward.__getattr__(name)
    found = doctest.DocTestFinder().find(thing, name, globs={})
    return [test for test in found if test.examples]


@pytest.mark.usefixtures("_training_once")
@pytest.mark.parametrize("name", reqward.__all__)
def test_each_example_runs_in_an_empty_folder(name, tmp_path, monkeypatch):
    for test in examples(name):
        (folder := tmp_path / test.name).mkdir()
        monkeypatch.chdir(folder)
        report = []
        failed = doctest.DocTestRunner(verbose=False).run(test, out=report.append).failed
        assert not failed, "".join(report)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_documents_its_arguments_and_has_an_example(name):
    function = getattr(reqward, name)
    section = re.search(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(function), re.MULTILINE)
    assert section, "it has no Args section"
    listed = re.findall(r"^    \*{0,2}(\w+):", section[1], re.MULTILINE)
    assert listed == list(inspect.signature(function).parameters)
    assert examples(name)
