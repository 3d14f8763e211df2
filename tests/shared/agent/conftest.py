import pytest
from support.agents import ME

from kuntur.shared.agent.client import Agents
from kuntur.shared.agent.lifecycle import stop_all


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    yield folder
    stop_all(folder)


@pytest.fixture
def agent(shared_folder):
    """A new connection to an agent that the module's tests share."""
    return Agents(shared_folder).for_user(ME)


@pytest.fixture
def folder(tmp_path):
    """For a test's own agents."""
    yield tmp_path / "run" / "startd"
    stop_all(tmp_path / "run")
