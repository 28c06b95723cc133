"""What a plugin needs to write a kernel for this backend. docs/native.md lists the members."""

from __future__ import annotations

from mlc import MlcError

from .codegen.code import F32, Val, Var
from .codegen.formula import CODE
from .codegen.kernel import Kernel, generator
from .kernels.elementwise import as_rows
from .kernels.epilogue import Anchored, Epilogue
from .planning.schedule import Schedule
from .planning.tensor import Tensor

__all__ = [
    "F32",
    "Anchored",
    "Epilogue",
    "Kernel",
    "Schedule",
    "Tensor",
    "Val",
    "Var",
    "as_rows",
    "compute",
    "generator",
]


def compute(op: str, *operands: Val) -> Val:
    """Write the backend's own code for an elementwise op, as in `compute("exp", x)`."""
    if op not in CODE:
        raise MlcError(f"there is no vector code for {op!r}; there is for: {', '.join(CODE)}")
    return CODE[op](*operands)
