"""Fixtures for the tests that drive the real vmctl; sealed.py says where they run."""

import pytest

import mocks
import sealed
from home import Home


def pytest_configure(config):
    config.addinivalue_line("markers", "online: installs packages from the real registries")
    config.addinivalue_line("markers", "one_host: the same on every host, so run on only one")
    # Workers must start outside to keep a way to the registries. Their controller runs no test.
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        sealed.ensure_user()
    else:
        sealed.enter()


@pytest.fixture(scope="module")
def home():
    """A user's home with vmctl's base image in it, shared by the tests of one file."""
    with Home() as made:
        yield made


@pytest.fixture
def own_home():
    """The same, for a test that damages or counts what is in it."""
    with Home() as made:
        yield made


@pytest.fixture(scope="module")
def online_home():
    """A home whose commands reach the real network: for ordinary package installs only."""
    with Home(online=True) as made:
        yield made


@pytest.fixture(scope="module")
def project(home):
    """A repository with one commit and a running VM, shared by the tests of one file."""
    made = home.project()
    made.vmctl("up")
    return made


@pytest.fixture(scope="module")
def internet():
    """Mock servers and the resolver that knows them, shared by the tests of one file."""
    with mocks.Internet() as made:
        yield made
