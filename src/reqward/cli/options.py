"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path

from click import FloatRange, option

JSON = option("--json", "as_json", is_flag=True, help="Print one JSON object.")
OVERWRITE = option("--overwrite", is_flag=True, help="Replace what is there.")
CERTIFICATE = option("--certificate", type=Path, help="Write the proof here, if there is one.")
SECONDS = FloatRange(0, min_open=True)
