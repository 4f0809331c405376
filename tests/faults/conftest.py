"""Faults, seeded. Short by default; `make faults` runs them at full size, and FAULT_SEED chooses other moments."""

import os
import sys
from random import Random

import pytest


@pytest.fixture(autouse=True)
def _linux():
    if sys.platform != "linux":
        pytest.skip("these set another process's limits, as only Linux can")


@pytest.fixture
def random():
    return Random(int(os.environ.get("FAULT_SEED", 1)))


@pytest.fixture
def size():
    """The first of two sizes by default, and the second with FAULTS=long."""
    return lambda short, long: long if os.environ.get("FAULTS") == "long" else short
