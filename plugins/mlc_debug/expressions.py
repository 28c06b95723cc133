"""Python expressions in which a name between back-ticks stands for a recorded array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mlc import MlcError
from mlc_ir import Array


class BadSyntax(MlcError, SyntaxError):
    """An expression that does not parse."""


class Expression:
    """Each name is replaced by a variable, so none is ever read as code."""

    def __init__(self, text: str) -> None:
        self.text, parts = text, text.split("`")
        if len(parts) % 2 == 0:
            raise BadSyntax(f"{text!r} has an unpaired back-tick")
        self.names = [part.strip() for part in parts[1::2]]
        parts[1::2] = [f" _tensor_{index} " for index in range(len(self.names))]
        try:
            self._code = compile("".join(parts).strip(), "<expression>", "eval")
        except (SyntaxError, ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise BadSyntax(f"{text!r} is not a Python expression: {reason}") from None

    def evaluate(self, read: Callable[[str], Array]) -> Any:
        arrays = {f"_tensor_{index}": read(name) for index, name in enumerate(self.names)}
        try:
            return eval(self._code, {"np": np, **arrays})
        except Exception as error:
            hint = "; a tensor's name goes between back-ticks" * isinstance(error, NameError)
            raise MlcError(f"{self.text!r} raised {type(error).__name__}: {error}{hint}") from error
