"""For each TFLite operator, a function that draws one use of it."""

from . import detection, elementwise, indexing, layers, recurrent, shapes  # noqa: F401
from .draw import CASES, drawn

__all__ = ["CASES", "drawn"]
