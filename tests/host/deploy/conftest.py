import pytest

from support.deploying import dense


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts cold."""
    monkeypatch.setenv("MLC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    return dense(tmp_path / "dense.onnx")
