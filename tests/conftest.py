import os

import pytest

from mlc.errors import InternalError
from support.paths import SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's cache."""
    os.environ["MLC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party test data beside the checkout."""
    folder = SHARED
    if not folder.is_dir():
        pytest.skip("the folder ../shared is absent")
    return folder


@pytest.fixture(params=["native", "numpy"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def no_internal_error(monkeypatch):
    """It is an MlcError for users, but a test that expects any MlcError must not pass on it."""
    made = []
    monkeypatch.setattr(InternalError, "__init__", lambda error, message: made.append(message))
    yield made
    assert not made


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
