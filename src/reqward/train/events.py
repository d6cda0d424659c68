"""Writes training's figures for TensorBoard, with TensorBoard's own encoder and no thread.

Its `EventFileWriter` writes from a thread. On a full disk that thread dies with a traceback, and
the caller's next `flush` can wait for ever. torch's `SummaryWriter` is built on it, and also needs
torch, which learning through a plant does without. tests/train/test_events.py covers this file.
"""

from __future__ import annotations

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from reqward import files


class EventLog:
    """A new event file in `folder`. A write that fails raises an OSError that names the file."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.{os.getpid()}"
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write(self, figures: Mapping[str, float], step: int) -> None:
        event = Event(wall_time=time.time(), step=step)
        for key, value in figures.items():
            event.summary.value.add(tag=key, simple_value=float(value))
        self._append(event)

    def _append(self, event: Event) -> None:
        RecordWriter(record := io.BytesIO()).write(event.SerializeToString())
        with files.writing(self._path), self._path.open("ab") as stream:
            stream.write(record.getvalue())
