"""The errors that every layer raises."""

# What a rule or a NumPy meaning raises on operands or attributes that make no sense.
BAD_OPERANDS = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


class MlcError(Exception):
    """Something that a user can put right. The message names the cause."""


class NotStatic(Exception):
    """A type rule or decomposition needs a size or a constant that is not known yet."""


class NodeError(MlcError):
    """A node's operands or attributes make no sense. `reason` is the message without the node."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


def blame(error: Exception, op: str, node: str) -> NodeError:
    """The error again, naming the outermost node that it came from."""
    reason = error.reason if isinstance(error, NodeError) else str(error) or type(error).__name__
    return NodeError(f"node {node!r} ({op}): {reason}" if node else f"{op}: {reason}", reason)
