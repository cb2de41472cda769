import pytest

from anygpu import logs
from anygpu.api.environment import randomness


@pytest.fixture
def process_defaults(monkeypatch):
    """What a test sets for the whole process ends with it."""
    for owner, name in [(logs.defaults, "severity"), (logs.defaults, "callback"), (randomness, "seed")]:
        monkeypatch.setattr(owner, name, None)
