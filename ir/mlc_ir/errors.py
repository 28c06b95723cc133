"""The errors that every layer raises."""


class MlcError(Exception):
    """Something that a user can put right. The message names the cause."""


class NotStatic(Exception):
    """A type rule or decomposition needs a size or a constant that is not known yet."""


class NodeError(MlcError):
    """A node's operands or attributes make no sense. `reason` is the message without the node."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason
