"""Signals at their own rates are sampled and held, from PlotJuggler's CSV and from bags alike."""

import shutil
import sqlite3
import sys
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import saved, task

from reqward import InputError, monitor_log
from reqward.cli.logs import monitor
from reqward.logs import table
from reqward.logs.log import open_log

STORE = get_typestore(Stores.LATEST)
FLOAT, EPOCH = "std_msgs/msg/Float64", 1_700_000_000
TASK = """
period: 0.1
variables: {x: {fn: 'obs[0]', column: /x/data}, y: {fn: 'obs[1]', column: /y/data}}
"""
FAST, SLOW = np.arange(150) / 50, 0.007 + np.arange(6) / 2


def message(name, /, **fields):
    return STORE.types[name](**fields)


def rows(parsed, path):
    """Return each row's variables, by name, and its `seconds` and which columns `arrived` in it."""
    parts = []
    with open_log(parsed, path) as log:
        for chunk, steps in log.chunks():
            found = log.columns.judge(chunk, steps).variables
            parts.append(found | {"seconds": log.clock.seconds, "arrived": chunk.arrived})
    return {key: np.hstack([part[key] for part in parts]) for key in parts[0]}


def write_bag(path, messages, storage="mcap", store=STORE, compression=None):
    """Each of the `messages` is seconds, a topic and a message."""
    writer, topics = Writer(path, version=9, storage_plugin=StoragePlugin[storage.upper()]), {}
    if compression:
        writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    with writer:
        for time, topic, value in messages:
            if topic not in topics:
                topics[topic] = writer.add_connection(topic, value.__msgtype__, typestore=store)
            data = store.serialize_cdr(value, value.__msgtype__)
            writer.write(topics[topic], EPOCH * 10**9 + round(time * 1e9), data)
    return path


def write(folder, kind, **signals):
    """Each of the `signals` is its times and its values."""
    samples = [(t, name, v) for name, pair in signals.items() for t, v in np.broadcast(*pair)]
    samples.sort(key=lambda sample: sample[0])
    if kind != "csv":
        shutil.rmtree(folder / "bag", ignore_errors=True)
        messages = ((t, f"/{name}", message(FLOAT, data=float(v))) for t, name, v in samples)
        return write_bag(folder / "bag", messages, kind)
    rows = [
        [f"{EPOCH + t:.6f}", *(str(v) * (x == name) for x in signals)] for t, name, v in samples
    ]
    header = ["__time", *(f"/{name}/data" for name in signals)]
    return saved(folder / "log.csv", "".join(",".join(row) + "\n" for row in [header, *rows]))


def scored(log, *specs, text=TASK):
    return monitor_log(task(f"{text}specs: {[*specs]}"), log)


@pytest.fixture(params=["csv", "mcap", "sqlite3"])
def log(request, tmp_path):
    return lambda **signals: write(tmp_path, request.param, **signals)


@pytest.mark.parametrize("seed", range(6))
def test_rows_are_the_latest_samples_once_all_have_arrived(seed, log, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(table, "CHUNK_CELLS", int(rng.integers(1, 40)))
    signals = {
        name: (np.sort(rng.choice(60, count, replace=False)) / 64, rng.integers(0, 99, count))
        for name, count in (("x", 40), ("y", 12))
    }
    times = np.union1d(signals["x"][0], signals["y"][0])
    times = times[times >= max(at[0] for at, _ in signals.values())]

    found = rows(task(f"{TASK}specs: [ensure x < y]"), log(**signals))

    np.testing.assert_allclose(found["seconds"], times - times[0], atol=1e-6)
    for (name, (at, values)), arrived in zip(signals.items(), found["arrived"], strict=False):
        assert found[name].tolist() == [values[at <= t][-1] for t in times]
        assert arrived[1:].tolist() == np.isin(times[1:], at).tolist()


def test_one_bad_sample_between_two_steps_is_found(log):
    result = scored(log(x=(FAST, 9 * (FAST == 1.04)), y=(SLOW, 1)), "ensure x <= y")
    assert result["requirements"][0]["first_violation"]["time"] == pytest.approx(
        EPOCH + 1.04, 1e-15
    )
    assert (result["rows"], result["early"], result["gaps"]) == (149 + 6, 1, None)


@pytest.mark.parametrize("cells", [1, 1000])
def test_samples_of_one_time_are_one_row_unless_one_would_be_lost(log, cells, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_CELLS", cells)
    assert scored(log(x=(FAST, FAST), y=(FAST, FAST)), "ensure x == y")["safe"]
    assert not scored(log(x=([0, 1, 1, 1, 2], [0, 0, 9, 0, 0]), y=([0, 1, 2], 1)), "ensure x <= y")[
        "safe"
    ]


@pytest.mark.parametrize(
    ("x", "y", "stale"),
    [
        (FAST, SLOW, None),  # five periods apart, as is usual for it
        (np.delete(FAST, [50, 51]), SLOW, None),  # three intervals
        (np.delete(FAST, [50, 51, 52]), SLOW, ["/x/data"]),
        (FAST, SLOW[:3], ["/y/data"]),  # it never comes back
        (FAST, SLOW[:1], ["/y/data"]),
        (FAST[:100], SLOW[:4], ["/x/data"]),  # only another topic shows that the log goes on
    ],
)
def test_a_stale_signal_is_a_gap(x, y, stale, log):
    gaps = scored(log(x=(x, 0), y=(y, 1), other=(FAST, 0)), "ensure x <= y")["gaps"]
    assert (gaps and gaps["stale"]) == stale


def test_a_window_needs_rows_throughout_and_a_period(log):
    path = log(x=(FAST, 0), y=(SLOW, [0, 0, 9, 0, 0, 0]))
    assert scored(path, "ensure y <= 1 during [1.2, 2]")["gaps"]  # 9 is held as it opens
    assert not scored(path, "ensure y <= 1 + x during [1.2, 2]")["safe"]
    with pytest.raises(InputError, match='Give the task its "period"'):
        scored(
            log(x=([0, 1, 2], 0)), "ensure x < 1 during [1, 2]", text=TASK.replace("period", "#")
        )


def test_nan_is_never_held_over(log):
    result = scored(log(x=(FAST, np.where(FAST == 1, np.nan, 0))), "ensure x <= 1")
    assert (result["rows"], result["gaps"]["rows"]) == (149, 1)


@pytest.mark.parametrize("cells", [7, 1000])
def test_prev_is_a_signals_own_sample_a_step_before(log, cells, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_CELLS", cells)
    rng, count = np.random.default_rng(0), np.arange(40)
    x, y = ((1 + count + rng.uniform(-0.1, 0.1, 40)) / 10 for _ in "xy")
    path = log(x=(x, count), y=(y, count))
    result = scored(path, "ensure x - prev(x) <= 1", "ensure y - prev(prev(y)) <= 2")
    assert (result["safe"], result["unjudged"]) == (True, [])
    assert not scored(path, "ensure x - prev(x) < 1", "ensure y >= 0")["safe"]


@pytest.mark.parametrize("cells", [7, 1000])
def test_a_jump_in_a_slow_signal_triggers_once(log, cells, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_CELLS", cells)
    slow = np.arange(30) / 10 + 0.025 * (np.arange(30) == 11)  # the sample after the jump is late
    spec = "ensure x >= y settles within 0.5 whenever y != prev(y)"
    for reached, safe in ((1.45, True), (1.55, False)):
        path = log(x=(FAST, 1 * (reached <= FAST)), y=(slow, 1 * (slow >= 1)))
        assert scored(path, spec)["safe"] == safe
    assert scored(path, "ensure total(abs(x - prev(x))) <= 1.1")["safe"]


def test_a_wrong_column_is_named(log):
    with pytest.raises(InputError, match=r'no column "/y/data" .*\n  Did you mean "/yy/data"'):
        scored(log(x=(FAST, 0), yy=(SLOW, 0)), "ensure x <= y")


def test_a_sparse_csv_with_any_clock_and_one_that_lacks_a_signal(tmp_path):
    text = "t [ms],x,y\n0,0,\n50,,1\n100,2,\n150,,3\n"
    assert not scored(saved(tmp_path / "log.csv", text), "ensure x <= y")["safe"]
    with pytest.raises(InputError, match='no value of "y"'):
        scored(saved(tmp_path / "log.csv", "__time,x,y\n0,0,\n1,0,\n"), "ensure x <= y")
    with pytest.raises(InputError, match=":4: the time falls"):
        scored(saved(tmp_path / "log.csv", text.replace("100", "10")), "ensure x <= y")


def test_fields_of_arrays_joints_and_quaternions(tmp_path):
    stamp = message("builtin_interfaces/msg/Time", sec=0, nanosec=0)
    header, none = message("std_msgs/msg/Header", stamp=stamp, frame_id=""), np.empty(0)
    turned = message("geometry_msgs/msg/Quaternion", x=0, y=0, z=np.sin(0.25), w=np.cos(0.25))
    messages = []
    for time, names in enumerate((["cart", "Pole"], ["Pole", "cart"])):
        fields = {"name": names, "position": np.array([1.0, 2.0]), "velocity": none, "effort": none}
        messages += [
            (time, "/arm/joints", message("sensor_msgs/msg/JointState", header=header, **fields)),
            (time, "/arm", turned),
            (time, "/hit", message("std_msgs/msg/Bool", data=bool(time))),
        ]
    bag = write_bag(tmp_path / "bag", messages)

    def read(column):
        text = f"variables: {{v: {{fn: 'obs[0]', column: '{column}'}}}}\nspecs: [ensure v < 9]"
        return rows(task(text), bag / "bag.mcap")["v"].tolist()

    assert read("/arm/joints/position[1]") == read("/arm/joints.position.1") == [2, 2]
    assert read("/arm/joints/Pole/position") == read("/arm/joints/position/Pole") == [2, 1]
    assert read("/arm/yaw") == pytest.approx([0.5, 0.5])
    assert read("/hit") == read("hit/data") == [0, 1]
    for column in ("/arm/joints/effort[0]", "/arm/joints/position", "/arm/joints/header/frame_id"):
        with pytest.raises(InputError, match=r"no (value of|column)"):
            read(column)


@pytest.mark.parametrize("compression", ["FILE", "MESSAGE"])
def test_a_packed_bag_with_a_type_of_its_own(compression, tmp_path):
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg("uint8 ON=1\nstring note\nint16 data", "lab/msg/Count"))
    messages = [(t, "/x", store.types["lab/msg/Count"]("", t)) for t in range(3)]
    bag = write_bag(tmp_path / "bag", messages, "sqlite3", store, compression)
    assert scored(bag, "ensure x <= 1")["requirements"][0]["held"] == 2 / 3


def altered(folder, *statements):
    bag = write(folder, "sqlite3", x=(FAST, 2), y=(SLOW, 0))
    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        for statement in statements:
            database.execute(statement)
    return bag


def test_a_bag_without_definitions_has_the_standard_types(tmp_path):
    unknown = "UPDATE topics SET type = 'lab/msg/Count' WHERE name = '/y'"
    bag = altered(tmp_path, "DELETE FROM message_definitions", unknown) / "bag.db3"
    assert not scored(bag, "ensure x <= 1")["safe"]
    with pytest.raises(InputError, match=r'"/y": the bag does not define its type, lab/msg/Count'):
        scored(bag, "ensure y <= 1")


def test_a_definition_may_be_idl(tmp_path):
    idl = "module std_msgs { module msg { struct Float64 { double data; }; }; };"
    text = f"{'=' * 80}\nIDL: {FLOAT}\n{idl}"
    change = f"SET encoding = 'ros2idl', encoded_message_definition = '{text}'"
    assert not scored(altered(tmp_path, f"UPDATE message_definitions {change}"), "ensure x <= 1")[
        "safe"
    ]


def test_only_plain_names_of_a_definition_reach_the_library(tmp_path):
    odd = "UPDATE message_definitions SET encoded_message_definition = 'float64 a__b'"
    with pytest.raises(InputError, match='odd name "a__b"'):
        scored(altered(tmp_path, odd), "ensure x <= 1")


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_truncated_bag_is_refused(storage, share, tmp_path):
    bag = write(tmp_path, storage, x=(np.arange(2000) / 50, 0))
    [file] = bag.glob("bag.*")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    for path in (bag, file):
        with pytest.raises(InputError, match="truncated or damaged") as caught:
            scored(path, "ensure x <= 1")
        assert caught.value.file == path
    (bag / "metadata.yaml").unlink()
    with pytest.raises(InputError, match="ros2 bag reindex"):
        scored(bag, "ensure x <= 1")


def test_lost_messages_are_noticed(tmp_path):
    bag = altered(tmp_path, "DELETE FROM messages WHERE id = 1")
    with pytest.raises(InputError, match='lists 150 messages of "/x", and has 149'):
        scored(bag, "ensure x <= 9")
    saved(bag / "bag.db3-wal", "pages")
    with pytest.raises(InputError, match="was not closed"):
        scored(bag, "ensure x <= 9")


def test_without_the_library(tmp_path, monkeypatch):
    bag = write(tmp_path, "mcap", x=(FAST, 0))
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(InputError, match=r'pip install ".\[bags\]"'):
        scored(bag, "ensure x <= 1")


def test_memory_is_flat(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_CELLS", 300)
    peaks = []
    for count in (500, 500, 5000):  # the first imports
        bag = write(tmp_path, "sqlite3", x=(np.arange(count) / 50, 0), y=(np.arange(count) / 50, 1))
        tracemalloc.start()
        scored(bag, "ensure x <= prev(y)")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 200_000  # 10,000 rows in memory take 2 MB


def test_the_command_names_what_went_stale(tmp_path):
    bag = write(tmp_path, "mcap", x=(FAST, 0), y=(SLOW[:2], 1))
    file = saved(tmp_path / "t.yaml", f"{TASK}specs: [ensure x <= y]")
    done = CliRunner().invoke(monitor, [str(file), str(bag)])
    assert done.exit_code == 3
    assert "from message 152.\nThese went stale: /y/data." in done.output


def test_a_plants_names_are_read_by_column(tmp_path):
    motor = task("""
horizon: 5
prove: {start: {w: [0, 1]}}
plant: {state: {w: [0, 9]}, action: [u], next: {w: w + u}}
variables: {w: {fn: w, column: Speed (rad/s)}}
specs: [ensure w + u <= 9]
""")
    found = rows(motor, saved(tmp_path / "a.csv", "u,Speed (rad/s)\n,1\n2,3\n"))
    assert (found["w"].tolist(), found["u"].tolist()) == ([1, 3], [0, 2])
