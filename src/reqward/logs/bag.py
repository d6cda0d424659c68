"""Reads a ROS 2 bag as a log: a column for each number in a topic, and a row for each message."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.logs.chunk import ROBOT_CLOCK, Chunk, LogFormat

if TYPE_CHECKING:
    from rosbags.rosbag2 import Reader

    from reqward.logs.fields import FieldPath, MessageType

_BILLION = 10**9
_REPAIR = (
    'If it was cut short, copy it again or repair it: "mcap recover" mends an .mcap file, '
    'sqlite3\'s ".recover" a .db3 file, and then "ros2 bag reindex" the folder.'
)

_LONGEST_CAUSE = 300  # characters of another library's error that are quoted


class _Message(NamedTuple):
    number: int  # among those that are read, from 1
    nanoseconds: int
    values: list[float | None]  # of each column; None for those of other topics


def is_bag(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".mcap", ".db3", ".bag") or Path(path).is_dir()


@contextmanager
def open_bag(path: str | Path, names: Collection[str]) -> Iterator[LogFormat]:
    """Open a bag. Its header lists each number outside an array, and any of `names` inside one."""
    bag = _checked(Path(path))
    if not find_spec("rosbags"):
        fix = 'In a checkout, run: pip install ".[bags]"'
        raise InputError("a bag needs the library rosbags, which is not installed.", fix)
    from rosbags.rosbag2 import Reader

    with ExitStack() as stack:
        with _reading():
            reader = stack.enter_context(Reader(bag))
        yield _Bag(reader, names)


def _checked(path: Path) -> Path:
    if not path.exists():
        raise InputError("cannot read the file: No such file or directory.")
    if path.is_file() and path.suffix.lower() == ".bag":
        raise InputError("this is a ROS 1 bag.", 'Convert it with "rosbags-convert".')
    if path.is_dir() and not (path / "metadata.yaml").exists():
        raise InputError(
            "the folder has no metadata.yaml: it is no ROS 2 bag, or its recording was cut short.",
            'Run "ros2 bag reindex" on it, or name one of its files.',
        )
    journals = path.glob("*.db3-wal") if path.is_dir() else [Path(f"{path}-wal")]
    if any(journal.exists() and journal.stat().st_size for journal in journals):
        raise InputError(
            "the bag was not closed: its last messages are still in a -wal file.",
            'End the recording, or run: sqlite3 FILE.db3 "PRAGMA wal_checkpoint(TRUNCATE)"',
        )
    return path


@contextmanager
def _reading() -> Iterator[None]:
    """Report any error as a damaged bag: `rosbags` and its libraries raise them of any class."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        said = (str(error).strip() or type(error).__name__)[:_LONGEST_CAUSE].rstrip(".")
        raise InputError(
            f"the bag is truncated or damaged, or is not of ROS 2 ({said}).", _REPAIR
        ) from None


class _Bag:
    """A bag as a `LogFormat`. A message's time is when it was recorded."""

    header_line: int | None = None

    def __init__(self, reader: Reader, names: Collection[str]) -> None:
        from reqward.logs.fields import MessageType

        self._reader = reader
        self._types: dict[str, MessageType] = {}
        self._faults: dict[str, str] = {}  # why a topic cannot be read, should it be needed
        self._fields: dict[str, tuple[str, FieldPath]] = {}
        for connection in reader.connections:
            topic = connection.topic
            try:
                if len({x.msgtype for x in reader.connections if x.topic == topic}) > 1:
                    raise ValueError("it has messages of several types")
                self._types[topic] = MessageType(connection)
                for path in self._types[topic].paths():
                    self._add(f"{topic}/{path}", topic, path)
            except Exception as error:  # as in `_reading`
                self._faults[topic] = str(error)[:_LONGEST_CAUSE].rstrip(".")
        topics = sorted({x.topic for x in reader.connections}, key=len, reverse=True)
        for name in sorted({*names} - {label.casefold() for label in self._fields}):
            for topic in topics:
                whole, prefix = name.lstrip("/"), topic.casefold().lstrip("/")
                rest = whole.removeprefix(prefix)
                if whole.startswith(prefix) and rest[:1] in "/." and name not in self._fields:
                    self._add(name, topic, rest)
        self.header: list[str] = [ROBOT_CLOCK, *self._fields]
        self.units: list[str] = []

    def _add(self, label: str, topic: str, path: str) -> None:
        steps = () if topic in self._faults else self._types[topic].steps(path)
        if steps is not None:
            self._fields[label] = (topic, steps)

    def is_sparse(self, columns: Sequence[int], clock: int) -> bool:
        return True

    def number(self, cell: str) -> float:
        return float(cell)

    def read(self, columns: Sequence[int], clock: int | None, cells: int) -> Iterator[Chunk]:
        """Times are seconds from the bag's start, since float64 loses nanoseconds since 1970."""
        columns = [*columns, *([] if clock is None else [clock])]
        rows = self._rows([self.header[column] for column in columns])
        while some := [*islice(rows, max(1, cells // (len(columns) + 1)))]:
            yield self._chunk(some)

    def _chunk(self, rows: list[_Message]) -> Chunk:
        def cells(row: int) -> list[str]:
            seconds, rest = divmod(rows[row].nanoseconds, _BILLION)
            return [f"{seconds}.{rest:09}", *[""] * len(self._fields)]

        values = np.array([row.values for row in rows], object).T
        fresh = values != np.array(None)
        return Chunk(values.astype(float), [row.number for row in rows], cells, fresh)

    def _rows(self, labels: list[str]) -> Iterator[_Message]:
        from reqward.logs.fields import value_at

        wanted: dict[str, list[tuple[int, FieldPath]]] = {}
        for place, label in enumerate(labels):
            if label != ROBOT_CLOCK:
                topic, steps = self._fields[label]
                wanted.setdefault(topic, []).append((place, steps))
        for topic in wanted.keys() & self._faults.keys():
            fix = "Record it with its type's definition, as MCAP does, or export it as CSV."
            raise InputError(f'cannot read the topic "{topic}": {self._faults[topic]}.', fix)
        if not wanted:
            raise InputError("the task reads none of the bag's topics.", 'Give it a "column".')
        reader, seen, number = self._reader, Counter[str](), 0
        connections = [x for x in reader.connections if x.topic in wanted]
        start, stamp = reader.start_time, reader.start_time

        def empty(stamp: int) -> list[float | None]:
            return [(stamp - start) / _BILLION if x == ROBOT_CLOCK else None for x in labels]

        with _reading():
            for number, (connection, stamp, data) in enumerate(reader.messages(connections), 1):
                message, values = self._types[connection.topic].decode(data), empty(stamp)
                for place, steps in wanted[connection.topic]:
                    values[place] = value_at(message, steps)
                seen[connection.topic] += 1
                yield _Message(number, stamp, values)
        for topic in wanted:
            listed = sum(x.msgcount for x in connections if x.topic == topic)
            if seen[topic] < listed:
                cause = f'it lists {listed:,} messages of "{topic}", and has {seen[topic]:,}'
                raise InputError(f"the bag is truncated or damaged: {cause}.", _REPAIR)
        if (end := reader.end_time - 1) > stamp:  # a last, empty row marks the bag's end
            yield _Message(number, end, empty(end))
