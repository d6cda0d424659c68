"""Shared by the ROS tests: the check that no network is in reach, and child processes."""

import signal
import socket
import subprocess

import pytest
from ament_index_python import get_package_prefix


def pytest_configure():
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise pytest.UsageError(
            f"The ROS tests run only where loopback is the sole interface, not with {interfaces}:"
            " discovery could reach a real robot. Start them with ros/test/run.sh."
        )


@pytest.fixture
def spawn():
    """Return a function that starts an installed node, with the arguments of `ros2 run`.

    It returns the `Popen`, to which keywords go. Children share the test's output, and each is
    ended by its own id when the test is over.
    """
    children = []

    def start(package, executable, *arguments, **options):
        program = f"{get_package_prefix(package)}/lib/{package}/{executable}"
        children.append(subprocess.Popen([program, *map(str, arguments)], **options))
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
