from functools import cache

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.generation.folders import open_generator, write_folder


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Shared: change only a folder of your own."""
    return cache(lambda kind: write_folder(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="module")
def generators(folder_of):
    return cache(lambda kind, provider: open_generator(folder_of(kind), provider))


@pytest.fixture
def generator_of(generators, provider):
    """With an empty cache, but with what other tests have compiled."""

    def fresh(kind):
        generators(kind, provider).reset()
        return generators(kind, provider)

    return fresh
