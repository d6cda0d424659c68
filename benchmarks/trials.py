"""What the training benchmarks share: variants of a task, a clock, and rows that resume."""

import json
import time
from collections import Counter
from pathlib import Path

from reqward import load_task, run_task
from reqward.task.document import edit
from reqward.task.load import parse_task
from reqward.train.history import History
from reqward.train.sb3 import checkpoint
from reqward.train.sb3.algorithm import build


def variant(source, **settings):
    """Return a task with these keys of `train` changed. Those of `reintrainer` are merged."""
    task = load_task(source)

    def change(data):
        train = data.setdefault("train", {})
        merged = dict(train.get("reintrainer", {})) | settings.get("reintrainer", {})
        train.update(settings | {"reintrainer": merged})

    return parse_task(edit(task.text, change), task.file, task.folder)


def leader(task, folder):
    """Return the run's policy with the best return, whether it is proven or not."""
    saved = checkpoint.restore(Path(folder, "checkpoint.pt"), build(task, 0)[0])
    del saved["lessons"]
    return History.from_record(saved).leading()


def warm_up(folder):
    """Load the libraries and the verifier, so that no row pays for that."""
    run_task("cartpole-classic", out=Path(folder, "warm-up"), steps=1, overwrite=True)


class Clock:
    """A progress callback that adds up the time of training, repair and proof."""

    def __init__(self):
        self.seconds, self._counts, self._last = Counter(), False, {}

    def __call__(self, message, done=0, total=0):
        now = {"cpu": time.process_time(), "wall": time.perf_counter()}
        if self._counts:
            self.seconds.update({key: now[key] - self._last[key] for key in now})
        self._counts, self._last = message.startswith(("training", "repairing", "proving")), now


class Rows:
    """Results by name, each appended to a file as it comes and never measured twice."""

    def __init__(self, path):
        self._path = Path(path)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        self._rows = {row["name"]: row for row in map(json.loads, lines)}

    def get(self, name, measure):
        if name not in self._rows:
            self._rows[name] = {"name": name} | measure()
            with self._path.open("a") as stream:
                print(line := json.dumps(self._rows[name]), file=stream)
            print(line, flush=True)
        return self._rows[name]
