import pytest

from mlc_native.kernels.windows import winograd_1d


@pytest.fixture(autouse=True)
def winograd_on_short_sequences(monkeypatch):
    """So that small tests reach its schemes for three taps."""
    monkeypatch.setattr(winograd_1d, "MIN_OUTPUTS", 0)
