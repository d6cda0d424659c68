"""A pytest plugin that knows which tests are slow: it runs them first, and `--quick` omits them.

durations.txt lists each test function that takes at least SLOW seconds of CPU time, over all its
cases and with the processes that it waits for. `make durations` rewrites it. A new or renamed
test counts as quick, and `--quick` names any that is far from it.
"""

import os
from collections import Counter
from pathlib import Path

import pytest

LIST = Path(__file__).with_name("durations.txt")
PACKAGES = Path(__file__).parents[1] / "src" / "reqward"
SLOW = 0.3
FIRST = 4.0  # seconds; longer tests run first, so that no core is left to finish one alone
OVERDUE = 2.0  # seconds; well above SLOW, since a test also pays for what it is first to import

_STARTED = pytest.StashKey()
_spent = Counter()  # in this run, by test function


def listed():
    lines = (line.split() for line in LIST.read_text().splitlines())
    return {name: float(seconds) for seconds, name in lines}


def function_of(nodeid):
    return nodeid.partition("[")[0]


def quick_tier(names, seconds):
    """Return the functions that are not slow, and the fastest in each package's folder."""
    folders = {}
    for name in sorted(names, key=lambda name: (seconds.get(name, 0), name)):
        folders.setdefault(name.split("/")[1], name)
    fastest = {name for folder, name in folders.items() if (PACKAGES / folder).is_dir()}
    return fastest | set(names) - set(seconds)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="omit the tests in durations.txt")
    parser.addoption("--list-durations", action="store_true", help="rewrite durations.txt")


def pytest_collection_modifyitems(config, items):
    seconds, names = listed(), {item: function_of(item.nodeid) for item in items}
    if config.option.quick:
        kept = quick_tier(set(names.values()), seconds)
        config.hook.pytest_deselected(items=[x for x in items if names[x] not in kept])
        items[:] = [item for item in items if names[item] in kept]
    else:
        cases = Counter(names.values())
        each = {item: seconds.get(name, 0) / cases[name] for item, name in names.items()}
        items.sort(key=lambda item: -each[item] if each[item] >= FIRST else 0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    item.stash[_STARTED] = _cpu_time()
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "teardown":
        report.cpu_time = _cpu_time() - item.stash[_STARTED]  # xdist sends it on with the report
    return report


def pytest_runtest_logreport(report):
    _spent[function_of(report.nodeid)] += getattr(report, "cpu_time", 0)


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "workerinput"):  # a worker of pytest-xdist has seen only its own share
        return
    seconds = listed()
    if config.option.list_durations:
        slow = sorted(name for name in _spent if _spent[name] >= SLOW)
        LIST.write_text("".join(f"{_spent[name]:5.1f} {name}\n" for name in slow))
    elif config.option.quick:
        for name, spent in _spent.items():
            if spent >= OVERDUE and name not in seconds:
                terminalreporter.line(f"{name} took {spent:.0f} s: run `make durations`.")


def _cpu_time():
    return sum(os.times()[:4])
