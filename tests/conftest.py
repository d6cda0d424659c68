import gc
import os

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Each core has a worker already, and BLAS's and torch's threads spin while they wait for one.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(50_000)  # as the command line does
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # so that no later collection walks all that has been imported


@pytest.fixture
def capfd(capfd):
    """Without what earlier tests' garbage prints: CLIPS may complain when an engine is freed."""
    gc.collect()
    capfd.readouterr()
    return capfd
