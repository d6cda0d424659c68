"""Shared by the ROS tests: the check that no network is in reach, and child processes."""

import signal
import socket
import subprocess
import sys

import pytest


def pytest_configure():
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise pytest.UsageError(
            f"The ROS tests run only where loopback is the sole interface, not with {interfaces}:"
            " discovery could reach a real robot. Start them with ros/test/run.sh."
        )


@pytest.fixture
def spawn():
    """Return a function that starts Python with some arguments, as `spawn("-m", "pkg.node")`.

    It returns the `Popen`, to which keywords go. Children share the test's output, and each is
    ended by its own id when the test is over.
    """
    children = []

    def start(*arguments, **options):
        children.append(subprocess.Popen([sys.executable, *map(str, arguments)], **options))
        return children[-1]

    yield start
    for child in children:
        child.send_signal(signal.SIGINT)
    for child in children:
        try:
            child.wait(timeout=10)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
