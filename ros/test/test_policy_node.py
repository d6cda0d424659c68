"""The policy node drives the simulated car over real topics, with the shipped parameter file."""

import math
import time

import gymnasium as gym
import numpy as np
import pytest
import rclpy
from ackermann_msgs.msg import AckermannDriveStamped
from ament_index_python import get_package_share_path
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.time import Time
from reqward_policy.command import Command
from reqward_policy.inputs import Source
from reqward_policy.node import PolicyNode
from reqward_policy.settings import CommandSettings, SourceSettings
from rosgraph_msgs.msg import Clock
from runs import trained_run, wall_avoider
from sensor_msgs.msg import JointState, LaserScan, Range
from std_msgs.msg import Bool, Float64
from std_srvs.srv import Trigger
from support import CARTPOLE, balancing_policy, linear_policy, task

from reqward import InputError, monitor_log
from reqward.task.load import examples
from reqward.wrappers.factory import base_env

CONFIG = get_package_share_path("reqward_policy") / "config"
PATIENCE = 90  # seconds; it only bounds a failure


class Rig:
    """A node of the test's own, in a context of its own."""

    def __init__(self, arguments=()):
        self.context = rclpy.Context()
        self.context.init(["--ros-args", *map(str, arguments)])
        self.node = rclpy.create_node("rig", context=self.context)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self.reports = self.listen(DiagnosticArray, "/diagnostics")

    def listen(self, kind, topic):
        heard = []
        self.node.create_subscription(kind, topic, heard.append, 100)
        return heard

    def until(self, condition, meanwhile=lambda: None):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.reports[-1:]
            meanwhile()
            self.executor.spin_once(timeout_sec=0.05)

    def status(self, part):
        found = self.reports[-1].status if self.reports else ()
        return next((s for s in found if s.name.endswith(f": {part}")), DiagnosticStatus())


@pytest.fixture
def rigs():
    made = []
    yield lambda *arguments: made.append(Rig(arguments)) or made[-1]
    for rig in made:
        rig.context.shutdown()


class Car:
    """The simulator behind a F1TENTH car's topics. It owns the clock, so load changes nothing."""

    def __init__(self, rig):
        self.rig, self.env = rig, gym.make("reqward/SafeDriving-v0", tracks="lab", start="grid")
        self.obs, self.info = self.env.reset(seed=0)
        kinds = {"scan": LaserScan, "odom": Odometry, "collision": Bool, "progress": Float64}
        self.topics = {n: rig.node.create_publisher(kind, n, 1) for n, kind in kinds.items()}
        self.clock = rig.node.create_publisher(Clock, "/clock", 1)
        self.commands, self.ticks, self.speed = rig.listen(AckermannDriveStamped, "drive"), 0, 1.0

    def sense(self, scanning=True):
        frame, odometry = self.obs[-67:].astype(float), Odometry()
        # A finer scan than the policy's, with no echo as inf and some failed rays.
        ranges = np.repeat(5 * (frame[:64] + 1), 5)[2:-2]
        ranges[ranges >= 10], ranges[::35] = np.inf, np.nan
        scan = LaserScan(ranges=ranges.tolist(), range_min=0.02, range_max=10.0)
        scan.angle_min, scan.angle_increment = math.radians(-135), math.radians(270) / 315
        odometry.twist.twist.linear.x = 1.75 * (float(frame[64]) + 1)
        if scanning:
            self.topics["scan"].publish(scan)
        self.topics["odom"].publish(odometry)
        self.topics["collision"].publish(Bool(data=bool(self.info["collision"])))
        self.topics["progress"].publish(Float64(data=float(self.info["progress"])))
        time.sleep(0.005)

    def tick(self):
        """Let 0.1 s pass, and return the node's command for that moment."""
        self.ticks += 1
        now = Clock(clock=Time(nanoseconds=self.ticks * 10**8).to_msg())
        self.rig.until(
            lambda: self.commands and self.commands[-1].header.stamp == now.clock,
            lambda: self.clock.publish(now),
        )
        return self.commands[-1].drive

    def apply(self, drive):
        action = [drive.steering_angle / 0.2304, (drive.speed - self.speed) / 0.4]
        self.obs, *_, self.info = self.env.step(np.float32(action))
        self.speed = drive.speed


def test_the_car_drives_a_lap_and_stops_when_the_scans_do(tmp_path, spawn, rigs):
    run = trained_run(tmp_path / "run", examples()["safe-driving"], wall_avoider())
    options = [f"run:={run}", f"log_folder:={tmp_path}", "use_sim_time:=true"]
    arguments = ["--params-file", CONFIG / "f1tenth.yaml", *(x for o in options for x in ("-p", o))]
    node = spawn("reqward_policy", "policy_node", "--ros-args", *arguments)
    rig = rigs()
    car, reset = Car(rig), rig.node.create_client(Trigger, "/reqward_policy/reset")
    rig.until(lambda: reset.service_is_ready() or node.poll() is not None)
    assert node.poll() is None
    rig.until(lambda: all(topic.get_subscription_count() for topic in car.topics.values()))

    def waiting():
        car.ticks += 1
        car.clock.publish(Clock(clock=Time(nanoseconds=car.ticks * 10**8).to_msg()))
        time.sleep(0.02)

    rig.until(lambda: car.commands and rig.reports, waiting)
    assert car.tick().speed == 0
    assert rig.status("guard").message.startswith("waiting: no fresh message on scan")

    car.commands.clear()
    while car.info["progress"] < 1:
        car.sense()
        drive = car.tick()
        assert drive.speed >= 1 or len(car.commands) < 4, rig.status("guard")
        if drive.speed:
            car.apply(drive)
        assert not car.info["collision"]
    stamps = [Time.from_msg(command.header.stamp).nanoseconds for command in car.commands]
    assert set(np.diff(stamps)) == {10**8}  # 10 Hz
    assert (rig.status("guard").level, rig.status("guard").message) == (
        DiagnosticStatus.OK,
        "acting",
    )
    assert rig.status("ensure collision <= 0").message == "holds"

    speeds = []
    for _ in range(4):
        car.sense(scanning=False)
        speeds.append(car.tick().speed)
    assert (speeds[0] >= 1, speeds[2:]) == (True, [0, 0])  # a scan is good for 0.25 s
    assert car.commands[-1].drive.steering_angle == 0
    rig.until(lambda: rig.status("guard").level == DiagnosticStatus.ERROR)
    assert rig.status("guard").message.startswith("fallback: stale alarm")
    assert {x.key: x.value for x in rig.status("guard").values}["input"].endswith("on scan")

    car.sense()
    assert car.tick().speed == 0  # the alarm latches
    [log] = tmp_path.glob("*.csv")
    result = monitor_log(run, log)
    assert (result["safe"], result["target"], result["gaps"]["rows"] >= 2) == (True, True, True)
    rig.until(reset.call_async(Trigger.Request()).done)
    car.sense()
    assert car.tick().speed >= 1

    node.terminate()
    rig.until(lambda: car.commands[-1].drive.speed == 0)  # its last word
    assert node.wait(PATIENCE) == 0


@pytest.fixture
def cartpole(tmp_path, rigs):
    """Return a rig, and a function that adds a node with changes to the cart-pole's parameters."""
    run = trained_run(tmp_path, CARTPOLE, balancing_policy())
    rig = rigs("--params-file", CONFIG / "cartpole.yaml", "-p", f"run:={run}")

    def start(changes):
        overrides = [Parameter(name, value=value) for name, value in changes.items()]
        rig.executor.add_node(PolicyNode(context=rig.context, parameter_overrides=overrides))

    return rig, start


def test_on_the_wall_clock_a_nan_brings_the_fallback(cartpole):
    rig, start = cartpole
    start({"skip": ["plant", "target"], "max_age": float(PATIENCE)})
    joints, forces = (
        rig.node.create_publisher(JointState, "joint_states", 1),
        rig.listen(Float64, "force"),
    )

    def show(angle):
        state = JointState(name=["pole", "cart"], position=[angle, 0.0], velocity=[0.0, 0.0])
        return lambda: joints.publish(state)

    rig.until(lambda: forces and forces[-1].data, show(0.1))
    assert forces[-1].data == pytest.approx(10 * math.tanh(5 * 0.1))
    rig.until(lambda: "nan alarm" in rig.status("guard").message, show(math.nan))
    rig.until(lambda: forces[-1].data == 0, show(0.1))
    rig.until(lambda: rig.status("ensure abs(theta) <= 0.21").message == "violated", show(0.3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rate": 10}, "rate must be 50"),
        ({"histroy": 2}, "histroy: Extra inputs"),
        ({"observation": ["x", "thetta"]}, 'Did you mean "theta"'),
        ({"sources.x.field": "__class__"}, 'no field "__class__"'),
        ({"sources.x.field": "header"}, "is no number"),
        ({"sources.x.type": "os.system('true')"}, "is no message type"),
        ({"command.outputs.newtons.action": 1}, "has no action 1"),
        ({"fallback": [0.0, 0.0]}, "has 2 numbers"),
    ],
)
def test_bad_parameters_are_refused_at_the_start(cartpole, changes, message):
    with pytest.raises(InputError, match=message):
        cartpole[1](changes)


SERVO = """
/**:
  ros__parameters:
    use_sim_time: true
    rate: 250.0
    observation: [i, w, r]
    sources:
      i: {topic: i, type: std_msgs/msg/Float64, field: data}
      w: {topic: w, type: std_msgs/msg/Float64, field: data}
      r: {topic: r, type: std_msgs/msg/Float64, field: data, max_age: 3600.0}
    command: {topic: volts, type: std_msgs/msg/Float64, outputs: {V: {field: data}}}
"""


def test_the_servo_follows_a_reference_with_its_memory(tmp_path, rigs):
    """A PI controller: without its integral, the speed would miss its deadline to settle."""
    text, gain, integral_gain = examples()["servo"], 0.06, 1.5
    run = trained_run(tmp_path / "run", text, linear_policy(0, -gain, gain, integral_gain))
    (parameters := tmp_path / "servo.yaml").write_text(SERVO)
    rig = rigs("--params-file", parameters, "-p", f"run:={run}")
    rig.executor.add_node(node := PolicyNode(context=rig.context))
    topics = {name: rig.node.create_publisher(Float64, name, 1) for name in "iwr"}
    clock, volts = rig.node.create_publisher(Clock, "/clock", 1), rig.listen(Float64, "volts")
    reset = rig.node.create_client(Trigger, "/reqward_policy/reset")
    rig.until(lambda: all(x.get_subscription_count() for x in [*topics.values(), clock]))
    rig.until(lambda: rig.node.count_publishers("volts") and reset.service_is_ready())

    def tick(**readings):
        for name, value in readings.items():
            topics[name].publish(Float64(data=float(value)))
        ticks = len(volts) + 1
        clock.publish(Clock(clock=Time(nanoseconds=ticks * 4_000_000).to_msg()))
        rig.until(lambda: len(volts) == ticks)
        return volts[-1].data

    env, set_points = base_env(task(text)), []
    (i, w, r), _ = env.reset(seed=0)
    for _ in range(100):
        jump = {} if set_points[-1:] == [r] else {"r": r}  # it is published only when it changes
        set_points += jump.values()
        (i, w, r), *_ = env.step(np.float32([tick(i=i, w=w, **jump)]))
    assert (len(set_points) > 1, node.runtime.alarms) == (True, [])

    rig.until(reset.call_async(Trigger.Request()).done)
    assert tick(i=0, w=0, r=100) == pytest.approx(gain * 100)  # the memory is 0 again


def read(message, field, **settings):
    settings = SourceSettings(topic="", type="", field=field, **settings)
    return Source("it", settings, type(message)).read(message).tolist()


def scan(ranges, first, step):
    angles = {"angle_min": math.radians(first), "angle_increment": math.radians(step)}
    return LaserScan(ranges=list(map(float, ranges)), range_min=0.5, range_max=9.0, **angles)


def test_scans_are_resampled_and_cleaned():
    front = {"rays": 3, "angles": (-math.pi / 2, math.pi / 2)}
    assert read(scan(range(1, 9), 0, 45), "ranges", **front) == [7, 1, 3]  # all round, from 0
    assert read(scan(range(1, 6), 90, -45), "ranges", **front) == [5, 3, 1]  # clockwise
    odd = scan([np.nan, 2, np.inf, 9, -np.inf, 3, 4, 0], 0, 1)
    assert read(odd, "ranges") == [2, 2, 9, 9, 0.5, 3, 4, 4]
    assert read(scan([2, 2, 2, 65], 0, 1), "ranges") == [2, 2, 2, 2]  # 65 is no free space
    with pytest.raises(InputError, match="25% of the scan's rays are invalid"):
        read(odd, "ranges", max_invalid=0.2)
    with pytest.raises(InputError, match="the scan covers"):
        read(odd, "ranges", **front)


@pytest.mark.parametrize("first", [0, -180, 90])
@pytest.mark.parametrize("failed", [np.nan, 0, 65])
def test_a_blind_sector_is_never_read_as_clear(first, failed):
    ahead = np.abs((first + np.arange(360) + 180) % 360 - 180)
    front = {"rays": 5, "angles": (-math.pi / 6, math.pi / 6)}
    with pytest.raises(InputError, match="100% of the scan's rays are invalid"):
        read(scan(np.where(ahead <= 31, failed, 8), first, 1), "ranges", **front)
    for settings in (front, {}, {"reduce": "min"}):
        with pytest.raises(InputError, match=r"blind over 0\.26 rad"):  # 15 rays of 1 degree
            read(scan(np.where(ahead <= 7, failed, 8), first, 1), "ranges", **settings)
    assert read(scan(np.where(ahead > 40, failed, 8), first, 1), "ranges", **front) == [8] * 5


def test_single_readings_follow_the_same_rules():
    rays = scan([np.inf, -np.inf, 3, 65, 0], 0, 1)
    assert [read(rays, f"ranges.{ray}") for ray in range(3)] == [[9], [0.5], [3]]

    def sonar(reading, least=0.5):
        return read(Range(range=float(reading), min_range=least, max_range=4.0), "range")

    assert [sonar(np.inf), sonar(-np.inf), sonar(3)] == [[4], [0.5], [3]]
    assert [sonar(np.inf, least=4.0), sonar(-np.inf, least=4.0)] == [[4], [0]]
    for ray, reading in ((3, 65), (4, 0)):
        with pytest.raises(InputError, match="the reading is invalid"):
            read(rays, f"ranges.{ray}")
        with pytest.raises(InputError, match="the reading is invalid"):
            sonar(reading)


def test_joints_are_read_by_name():
    for order in (1, -1):
        joints = JointState(name=["cart", "pole"][::order], position=[1.0, 2.0][::order])
        assert read(joints, "position.pole") == read(joints, "position", reduce="max") == [2]
    for field, message in [
        ("position.0", "order"),
        ("position", "order"),
        ("position.poel", 'Did you mean "pole"'),
        ("velocity.pole", "too short"),
    ]:
        with pytest.raises(InputError, match=message):
            read(joints, field)
    assert read(JointState(position=[1.0, 2.0]), "position.1") == [2]


def test_other_fields_are_read_and_written():
    odometry = Odometry()
    odometry.pose.pose.orientation.z, odometry.pose.pose.orientation.w = math.sin(1), math.cos(1)
    assert read(odometry, "pose.pose.orientation.yaw", scale=2, offset=1) == [pytest.approx(5)]
    assert math.isnan(*read(Float64(data=math.inf), "data", limits=(0, 1)))
    outputs = {
        "second": {"field": "data.1", "values": [-5, 0, 999]},
        "first": {"field": "data.0", "on_fallback": 7},
    }
    settings = CommandSettings(topic="", type="std_msgs/Int8MultiArray", outputs=outputs)
    command = Command(settings, gym.spaces.Discrete(3, start=-1))
    assert list(command.message(1, False, None).data) == [1, 127]
    assert list(command.message(-1, True, None).data) == [7, -5]
