"""Shared by the ROS tests: the check that no network is in reach, child processes and a client."""

import functools
import os
import signal
import socket
import subprocess
import sys

import pytest
import rclpy
from ament_index_python import get_package_prefix, get_package_share_path
from cx_rl_interfaces.srv import GetStatus
from rclpy.executors import SingleThreadedExecutor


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


@pytest.fixture
def node(spawn, tmp_path):
    """Return a function that starts a reqward_cx node on one core. Its output goes to `.log`."""
    core = {min(os.sched_getaffinity(0))}

    def start(name, config="blocksworld", **parameters):
        pairs = (("-r" if k == "__node" else "-p", f"{k}:={v}") for k, v in parameters.items())
        settings = [word for pair in pairs for word in pair]
        if isinstance(config, str):
            config = get_package_share_path("reqward_cx") / "config" / f"{config}.yaml"
        log = tmp_path / f"{name}{len(list(tmp_path.iterdir()))}.log"
        with log.open("w") as stream:
            process = spawn(
                *("reqward_cx", name, "--ros-args"),
                *("--params-file", config, *settings),
                stdout=stream,
                stderr=subprocess.STDOUT,
            )
        os.sched_setaffinity(process.pid, core)
        process.log = log
        return process

    yield start
    for log in sorted(tmp_path.glob("*.log")):
        print(log.name, text := log.read_text(), file=sys.stderr)
        assert "Traceback" not in text


@pytest.fixture
def asker():
    context = rclpy.Context()
    context.init()
    asker = rclpy.create_node("asker", context=context)
    yield asker
    asker.destroy_node()
    context.shutdown()


@pytest.fixture
def ask(asker):
    """Return a function that calls a service of the learning node, and gives None for silence."""
    executor = SingleThreadedExecutor(context=asker.context)
    executor.add_node(asker)

    @functools.cache
    def client(kind, name):
        return asker.create_client(kind, f"/cx_rl_node/{name}")

    def call(kind, name, request=None, seconds=2.0):
        if not client(kind, name).wait_for_service(seconds):
            return None
        future = client(kind, name).call_async(request or kind.Request())
        executor.spin_until_future_complete(future, seconds)
        return future.result()

    return call


@pytest.fixture
def status(ask):
    return lambda: ask(GetStatus, "get_status") or GetStatus.Response()
