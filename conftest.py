"""Fixtures shared by the tests and the benchmarks."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("MPLBACKEND", "agg")
# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of third-party test data; skips the test where it is absent."""
    folder = Path(os.environ.get("FASTINFER_TEST_DATA", Path(__file__).parent / "../shared/data"))
    if not folder.is_dir():
        pytest.skip(f"no test data at {folder}; set FASTINFER_TEST_DATA")
    return folder.resolve()


@pytest.fixture(autouse=True)
def repeatable_entropy(monkeypatch):
    """Make ``rng=None`` give the same streams in every run of a test, as the examples use it."""
    default_rng, seeds = np.random.default_rng, np.random.SeedSequence(0)
    monkeypatch.setattr(
        np.random,
        "default_rng",
        lambda seed=None: default_rng(seeds.spawn(1)[0] if seed is None else seed),
    )
