import os

import pytest
from hypothesis import HealthCheck, settings

from spanledger.books import Books
from tests.support import Server

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test reads the user's settings or writes to their data folder."""
    for name in [name for name in os.environ if name.startswith(("OTEL_", "SPANLEDGER_", "OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SPANLEDGER_DATA", str(tmp_path / "data"))


@pytest.fixture
def data(tmp_path):
    """The data folder that commands use by default."""
    (tmp_path / "data").mkdir(exist_ok=True)
    return tmp_path / "data"


@pytest.fixture
def books(data):
    with Books(data) as opened:
        yield opened


@pytest.fixture
def server(data):
    """`spanledger serve` in a process of its own."""
    with Server(data) as running:
        yield running
