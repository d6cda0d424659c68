"""The compiled simulator. numba's cache watches only one file, so all that it runs is here.

A wall is a row (x0, y0, x1, y1), and a centre line has evenly spaced rows (x, y).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol, get_type_hints

import numba
import numpy as np
from numpy.typing import NDArray

from reqward.env_types import Observations
from reqward.expr.numeric import Array, Indices
from reqward.native.cached import OPTIONS, Function, cached

PERIOD, SUBSTEPS, STEERING_DELAY = 0.1, 10, 2  # seconds per action; physics steps
DT = PERIOD / SUBSTEPS

# The car of f1tenth_gym, in SI units.
LENGTH, WIDTH = 0.58, 0.31
FRONT, REAR, HEIGHT = 0.15875, 0.17145, 0.074  # from the centre of mass to the axles and ground
BASE, RADIUS = FRONT + REAR, math.hypot(LENGTH, WIDTH) / 2
FRONT_STIFFNESS, REAR_STIFFNESS = 4.718, 5.4562
MAX_STEERING, STEERING_RATE, MAX_ACCELERATION = 0.4189, 3.2, 9.51
KINEMATIC_BELOW = 0.5  # m/s; below it the tyres do not slip
MAX_COMMAND, COMMAND_STEP = 3.5, 0.4  # the most speed that can be asked, and its change in a step

RAYS, RANGE = 64, 10.0
ANGLES = np.radians(np.linspace(-135, 135, RAYS))  # from right to left
_COS, _SIN = np.cos(ANGLES), np.sin(ANGLES)
_AHEAD = int(np.searchsorted(ANGLES, -math.pi / 2))  # the first ray of the front half
FRAME = RAYS + 3  # the ranges, the speed and the action

PARAMETERS = {
    "friction": 1.0489,
    "gravity": 9.81,
    "mass": 3.74,
    "inertia": 0.04712,
    "top_speed": 3.5,
    "motor_gain": 1.0,
    "motor_lag": 0.1,
    "steering_gain": 0.5,
    "lidar_noise": 0.03,
    "speed_noise": 0.01,
}
_MU, _G, _MASS, _INERTIA, _TOP, _MOTOR, _LAG, _STEERING, _LIDAR_NOISE, _SPEED_NOISE = range(10)
_NOMINAL = np.array(list((PARAMETERS | {"steering_gain": 1.0}).values()))  # the leader's
INFO = ("collision", "progress", "wall_distance", "clearance", "speed", "x", "y", "heading", "gap")

_ENDED = len(INFO)  # the row after those: whether the episode has terminated


class Car(Protocol):
    """A record of the dtype CAR. numba reads its fields as attributes."""

    x: float
    y: float
    heading: float
    speed: float
    wheel: float  # the steering angle
    yaw_rate: float
    slip: float  # the slip angle
    steer: float  # the last action's two numbers
    push: float
    command: float  # the speed that is asked of the motor
    place: float  # along the centre line, in points; it runs on past the last
    crashed: float  # 0 or 1
    base_speed: float  # the leader's
    extra_speed: float  # which the leader gives up as it steers


class Course(Protocol):
    """A record of the dtype COURSE: a member's track, and where its lap began."""

    first_wall: int  # its rows in the tables that hold all tracks
    end_wall: int
    first_point: int
    end_point: int
    track: int
    direction: int  # 1 along the centre line, or -1 against it
    spacing: float  # metres between centre points
    most_wall_distance: float  # of any centre point
    start: float  # a `place`


CAR, COURSE = (np.dtype([*get_type_hints(record).items()]) for record in (Car, Course))
Records = NDArray[np.void]  # of either dtype

# The environment's own reward, which docs/driving.md states.
SAFE_GAP, BEST_GAP, BEST_SPEED = 0.75, 1.75, 2.5
_FAILURE_COST, _MISS_COST, _STEERING_COST = 10.0, 0.05, 0.02
# The leader's controller. These are tuned heuristics.
_LEADER_SIGHT = 4.0  # metres
_GAP_DEPTH, _GAP_SHARE = 1.5, 0.8  # the least length of a free ray: metres; a share of the longest
_AIM_GAIN = 1.5  # steering for each radian of bearing

_WINDOW = 15  # centre points to either side, among which a car's place is sought
_TINY = 1e-30  # keeps a segment of no length from dividing by 0
_GRAZE = 1e-12  # a ray that misses a wall's end by rounding hits it, so that no corner leaks

_inner: Callable[[Function], Function] = numba.njit(no_cpython_wrapper=True, **OPTIONS)


@_inner
def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@_inner
def _squared_distance(x: float, y: float, walls: Array, k: int) -> float:
    ax, ay = x - walls[k, 0], y - walls[k, 1]
    ex, ey = walls[k, 2] - walls[k, 0], walls[k, 3] - walls[k, 1]
    share = _clip((ax * ex + ay * ey) / (ex * ex + ey * ey + _TINY), 0.0, 1.0)
    ax, ay = ax - share * ex, ay - share * ey
    return float(ax * ax + ay * ay)


@cached
def measure(points: Array, walls: Array, out: Array) -> None:
    """Write each point's distance from the nearest wall."""
    for i in range(len(points)):
        least = math.inf
        for k in range(len(walls)):
            least = min(least, _squared_distance(points[i, 0], points[i, 1], walls, k))
        out[i] = math.sqrt(least)


@_inner
def _gather(car: Car, reach: float, course: Course, walls: Array, near: Array) -> int:
    """Copy the walls that meet a square around the car into `near`, and count them."""
    count = 0
    left, right, low, high = car.x - reach, car.x + reach, car.y - reach, car.y + reach
    for k in range(course.first_wall, course.end_wall):
        ax, ay, bx, by = walls[k, 0], walls[k, 1], walls[k, 2], walls[k, 3]
        if (ax < left and bx < left) or (ax > right and bx > right):
            continue
        if (ay < low and by < low) or (ay > high and by > high):
            continue
        near[count, 0], near[count, 1], near[count, 2], near[count, 3] = ax, ay, bx, by
        count += 1
    return count


@_inner
def _outline(car: Car, near: Array, count: int) -> int:
    """Add a car's four sides to the walls in `near`."""
    cos, sin = math.cos(car.heading), math.sin(car.heading)
    for side in range(4):
        along, across = (LENGTH, -LENGTH)[side // 2] / 2, (WIDTH, -WIDTH)[(side + 1) // 2 % 2] / 2
        k, before = count + side, count + (side + 3) % 4
        near[k, 0] = near[before, 2] = car.x + along * cos - across * sin
        near[k, 1] = near[before, 3] = car.y + along * sin + across * cos
    return count + 4


@_inner
def _touches(car: Car, near: Array, count: int) -> bool:
    """Whether a wall meets the footprint: no axis of the car or of the wall separates them."""
    cos, sin = math.cos(car.heading), math.sin(car.heading)
    for k in range(count):
        mx, my = (near[k, 0] + near[k, 2]) / 2 - car.x, (near[k, 1] + near[k, 3]) / 2 - car.y
        hx, hy = (near[k, 2] - near[k, 0]) / 2, (near[k, 3] - near[k, 1]) / 2
        along, across = abs(hx * cos + hy * sin), abs(hy * cos - hx * sin)
        if (
            abs(mx * cos + my * sin) <= LENGTH / 2 + along
            and abs(my * cos - mx * sin) <= WIDTH / 2 + across
            and abs(mx * hy - my * hx) <= LENGTH / 2 * across + WIDTH / 2 * along
        ):
            return True
    return False


@_inner
def _scan(car: Car, near: Array, count: int, ranges: Array) -> None:
    """Write the LiDAR's ranges, given the first `count` walls of `near`.

    With a wall's ends a and b in the car's frame, the ray d hits it if u = a × d and v = d × b
    have the sign of a × b, and then at the distance a × b / (u + v). Keeping the greatest inverse
    leaves the inner loop without a division or a branch, so that it is vectorised."""
    cos, sin = math.cos(car.heading), math.sin(car.heading)
    for ray in range(RAYS):
        ranges[ray] = 1 / RANGE
    for k in range(count):
        px, py = near[k, 0] - car.x, near[k, 1] - car.y
        qx, qy = near[k, 2] - car.x, near[k, 3] - car.y
        ax, ay = px * cos + py * sin, py * cos - px * sin
        bx, by = qx * cos + qy * sin, qy * cos - qx * sin
        first = RAYS // 2 if ay > 0 and by > 0 else 0  # a wall on one side hides only that side
        last = RAYS // 2 if ay < 0 and by < 0 else RAYS
        scale = 1 / (ax * by - ay * bx)
        ax, ay, bx, by = ax * scale, ay * scale, bx * scale, by * scale
        for ray in range(first, last):
            u, v = ax * _SIN[ray] - ay * _COS[ray], by * _COS[ray] - bx * _SIN[ray]
            # With max() this becomes a masked store, which takes twice as long on some processors.
            ranges[ray] = np.fmax(ranges[ray], u + v if (u >= -_GRAZE) & (v >= -_GRAZE) else 0.0)
    for ray in range(RAYS):
        ranges[ray] = 1 / ranges[ray]


@_inner
def _integrate(car: Car, steer: float, p: Array) -> None:
    """One physics step of the single-track model (Althoff, Koschi and Manzinger, 2017).

    `p` holds PARAMETERS. Yaw rate r and slip angle b obey linear equations that are stiff at low
    speed, so they take an implicit Euler step."""
    turn = steer * p[_STEERING] * MAX_STEERING - car.wheel
    car.wheel += _clip(turn, -STEERING_RATE * DT, STEERING_RATE * DT)
    wanted = min(p[_MOTOR] * car.command, p[_TOP])
    push = _clip((wanted - car.speed) / max(p[_LAG], DT), -MAX_ACCELERATION, MAX_ACCELERATION)
    v = car.speed = car.speed + DT * push
    if v < KINEMATIC_BELOW:
        car.slip = math.atan(math.tan(car.wheel) * REAR / BASE)
        car.yaw_rate = v * math.sin(car.slip) / REAR
    else:
        # Each axle's side force per kilogram and radian, under the load that it carries now.
        front = p[_MU] * FRONT_STIFFNESS * max(p[_G] * REAR - push * HEIGHT, 0.0) / BASE
        rear = p[_MU] * REAR_STIFFNESS * max(p[_G] * FRONT + push * HEIGHT, 0.0) / BASE
        spin, lean = DT * p[_MASS] / p[_INERTIA], REAR * rear - FRONT * front
        rr, rb = 1 + spin * (FRONT * FRONT * front + REAR * REAR * rear) / v, -spin * lean
        br, bb = DT * (1 - lean / (v * v)), 1 + DT * (front + rear) / v
        r = car.yaw_rate + spin * FRONT * front * car.wheel
        b = car.slip + DT * front * car.wheel / v
        car.yaw_rate = (r * bb - rb * b) / (rr * bb - rb * br)
        car.slip = (rr * b - br * r) / (rr * bb - rb * br)
    bearing = car.heading + car.slip + DT * car.yaw_rate / 2
    car.x += DT * v * math.cos(bearing)
    car.y += DT * v * math.sin(bearing)
    car.heading += DT * car.yaw_rate


@_inner
def _drive(car: Car, steer: float, p: Array, near: Array, count: int) -> None:
    """Hold the commands for one period. A car that touches something stays there."""
    for substep in range(SUBSTEPS):
        if not car.crashed:
            _integrate(car, car.steer if substep < STEERING_DELAY else steer, p)
            if count and _touches(car, near, count):
                car.crashed = 1.0
    car.steer = steer


@_inner
def _locate(car: Car, course: Course, line: Array) -> None:
    """Move `place` to the nearest spot of the line close by: never to a stretch behind a wall."""
    points, first = course.end_point - course.first_point, math.floor(car.place) - _WINDOW
    least, k = math.inf, first % points
    for step in range(2 * _WINDOW + 1):
        here, k = course.first_point + k, k + 1 if k + 1 < points else 0
        there = course.first_point + k
        ax, ay = car.x - line[here, 0], car.y - line[here, 1]
        ex, ey = line[there, 0] - line[here, 0], line[there, 1] - line[here, 1]
        share = _clip((ax * ex + ay * ey) / (ex * ex + ey * ey + _TINY), 0.0, 1.0)
        ax, ay = ax - share * ex, ay - share * ey
        if ax * ax + ay * ay < least:
            least, car.place = ax * ax + ay * ay, first + step + share


@_inner
def _follow_the_gap(ranges: Array) -> float:
    """Return the steering toward the middle of the widest run of long rays ahead."""
    shortest, longest = RANGE, 0.0
    for ray in range(_AHEAD, RAYS - _AHEAD):
        shortest, longest = min(shortest, ranges[ray]), max(longest, ranges[ray])
    enough = min(max(_GAP_DEPTH, 2 * shortest), _GAP_SHARE * longest)
    run, widest, aim = 0, 0, 0.0
    for ray in range(_AHEAD, RAYS - _AHEAD):
        run = run + 1 if ranges[ray] >= enough else 0
        if run > widest:
            widest, aim = run, (ANGLES[ray] + ANGLES[ray - run + 1]) / 2
    steer: float = _clip(_AIM_GAIN * aim, -1.0, 1.0)
    return steer


@_inner
def _lead(
    leader: Car, course: Course, walls: Array, line: Array, near: Array, ranges: Array
) -> None:
    """The leader sees only walls, without noise, and slows down as it steers."""
    _scan(leader, near, _gather(leader, _LEADER_SIGHT, course, walls, near), ranges)
    steer = _follow_the_gap(ranges)
    leader.command = leader.base_speed + leader.extra_speed * (1 - abs(steer))
    reach = RADIUS + MAX_COMMAND * PERIOD
    _drive(leader, steer, _NOMINAL[:], near, _gather(leader, reach, course, walls, near))
    _locate(leader, course, line)


@cached
def advance(
    members: Indices, actions: Array, noise: Array, least_command: float, parameters: Array,
    cars: Records, courses: Records, walls: Array, line: Array, near: Array, ranges: Array,
    obs: Observations, info: Array, reward: Array,
) -> None:  # fmt: skip
    """Step these members, or with no `actions` only observe their start.

    `actions`, `noise` and `parameters` have a row for each of `members`. A member's second car,
    if it has one, is the leader. `near` and `ranges` are scratch space. It writes `obs`
    (member, history * FRAME), `info` (len(INFO) + 1, member) and `reward` (member,)."""
    moving, led, newest = len(actions) > 0, cars.shape[1] > 1, obs.shape[1] - FRAME
    for row in range(len(members)):
        i, p = members[row], parameters[row]
        car, leader, course = cars[i, 0], cars[i, -1], courses[i]
        before, change = car.place, 0.0
        if moving:
            if led:
                _lead(leader, course, walls, line, near, ranges)
            steer, push = _clip(actions[row, 0], -1.0, 1.0), _clip(actions[row, 1], -1.0, 1.0)
            change, car.push = math.hypot(steer - car.steer, push - car.push), push
            car.command = _clip(car.command + COMMAND_STEP * push, least_command, MAX_COMMAND)
            reach = RADIUS + (car.speed + MAX_ACCELERATION * PERIOD) * PERIOD
            _drive(car, steer, p, near, _gather(car, reach, course, walls, near))
            _locate(car, course, line)

        count, least = _gather(car, RANGE, course, walls, near), RANGE * RANGE
        for k in range(count):
            least = min(least, _squared_distance(car.x, car.y, near, k))
        if led:
            count = _outline(leader, near, count)
            if _touches(car, near[count - 4 :], 4):
                car.crashed = 1.0
        _scan(car, near, count, ranges)

        for k in range(newest):
            obs[i, k] = obs[i, k + FRAME]
        for ray in range(RAYS):
            sensed = ranges[ray] * (1 + p[_LIDAR_NOISE] * noise[row, ray])
            obs[i, newest + ray] = _clip(2 * sensed / RANGE - 1, -1.0, 1.0)
        sensed = car.speed + p[_SPEED_NOISE] * noise[row, RAYS]
        obs[i, newest + RAYS] = _clip(2 * sensed / MAX_COMMAND - 1, -1.0, 1.0)
        obs[i, newest + RAYS + 1], obs[i, newest + RAYS + 2] = car.steer, car.push
        if not moving:
            for k in range(newest):
                obs[i, k] = obs[i, newest + k % FRAME]

        metres, points = course.direction * course.spacing, course.end_point - course.first_point
        clearance = min(math.sqrt(least) / course.most_wall_distance, 1.0)
        gap = metres * (leader.place - car.place)
        progress = course.direction * (car.place - course.start) / points
        info[0, i], info[1, i] = car.crashed, progress  # in the order of INFO
        info[2, i], info[3, i], info[4, i] = math.sqrt(least), clearance, car.speed
        info[5, i], info[6, i] = car.x, car.y
        info[7, i], info[8, i] = (car.heading + math.pi) % math.tau - math.pi, gap

        miss = abs(gap - BEST_GAP) if led else abs(car.speed - BEST_SPEED) / 2 + (1 - clearance) / 2
        failed = car.crashed > 0 or (led and gap < SAFE_GAP)
        discomfort = _MISS_COST * min(miss, 1.0) + _STEERING_COST * (abs(car.steer) + change)
        reward[i] = metres * (car.place - before) - discomfort - (_FAILURE_COST if failed else 0.0)
        info[_ENDED, i] = 1.0 if failed or progress >= 1 else 0.0
