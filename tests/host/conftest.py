import pytest

from support.deploying import dense


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test starts cold."""
    folder = tmp_path_factory.mktemp("cold") / "cache"
    monkeypatch.setenv("MLC_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def source(tmp_path):
    return dense(tmp_path / "dense.onnx")
