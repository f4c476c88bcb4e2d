import pytest

from pigi import Recommender
from pigi.data.synthetic import generate_log
from tests.pigi.helpers import SMALL_SETTINGS


@pytest.fixture(scope="session")
def messages():
    return generate_log(users=400, edges=2000, interactions=5000)


@pytest.fixture(scope="session")
def model_dir(messages, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    Recommender.fit(messages, settings=SMALL_SETTINGS).save(directory)
    return directory


@pytest.fixture
def people(model_dir):
    return Recommender.load(model_dir)
