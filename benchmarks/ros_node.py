"""The policy node's share of a core with the F1TENTH parameters. runtime.py starts this."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rclpy
from ackermann_msgs.msg import AckermannDriveStamped
from common import table
from nav_msgs.msg import Odometry
from runs import trained_run, wall_avoider
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool, Float64

from reqward.task.load import examples

CONFIG = Path(__file__).parents[1] / "ros/reqward_policy/config/f1tenth.yaml"
SECONDS = 10
SCAN = {"angle_min": -2.3562, "angle_increment": 4.7124 / 1080, "range_max": 10.0}


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def rows(process):
    rig, commands = rclpy.create_node("rig"), []
    rig.create_subscription(AckermannDriveStamped, "drive", commands.append, 10)

    def measure(label, driving):
        while not (commands and bool(commands[-1].drive.speed) == driving):
            assert process.poll() is None
            rclpy.spin_once(rig, timeout_sec=0.1)
        commands.clear()
        started, used = time.monotonic(), cpu_seconds(process)
        while (span := time.monotonic() - started) < SECONDS:
            rclpy.spin_once(rig, timeout_sec=0.1)
        assert bool(commands[-1].drive.speed) == driving
        return [label, f"{(cpu_seconds(process) - used) / span:.1%}", f"{len(commands) / span:.1f}"]

    yield measure("Idle: no input, so it publishes the fallback", driving=False)
    for topic, message, rate in (
        ("scan", LaserScan(ranges=[3.0] * 1081, **SCAN), 40),
        ("odom", Odometry(), 50),
        ("collision", Bool(), 10),
        ("progress", Float64(), 10),
    ):
        publisher = rig.create_publisher(type(message), topic, 1)
        rig.create_timer(1 / rate, lambda p=publisher, m=message: p.publish(m))
    yield measure(
        "Driving: 1,081 rays at 40 Hz, odometry at 50 Hz, two more at 10 Hz", driving=True
    )


assert [name for _, name in socket.if_nameindex()] == ["lo"], "start it by ros/test/isolated"
rclpy.init()
with tempfile.TemporaryDirectory() as folder:
    run = trained_run(folder, examples()["safe-driving"], wall_avoider())
    options = ["--params-file", CONFIG, "-p", f"run:={run}", "-p", "max_age:=5.0"]
    node = subprocess.Popen(
        [sys.executable, "-m", "reqward_policy.node", "--ros-args", *options, "--log-level", "warn"]
    )
    try:
        table(["The policy node", "Share of a core", "Commands per second"], list(rows(node)))
    finally:
        node.terminate()
        node.wait()
