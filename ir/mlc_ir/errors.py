"""The errors that every layer raises."""


class MlcError(Exception):
    """Something that a user can put right. The message names the cause."""


class NotStatic(Exception):
    """A type rule or decomposition needs a size or a constant that is not known yet."""
