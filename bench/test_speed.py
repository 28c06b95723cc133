"""Every engine on every model, one engine at a time: `pytest bench [-k MODEL]`."""

import pytest

from . import models
from .cases import case, engines_for

PAIRS = [(name, engine) for name in models.NAMES for engine in engines_for(name)]


@pytest.mark.parametrize(("model", "mlc_engine"), PAIRS)
def test_speed(mlc_benchmark, model):
    mlc_benchmark(*case(model))
