"""The exception and the warning that spawnsafe raises."""


class TransferError(RuntimeError):
    """Something did not reach another process, and there is no original exception to raise."""

    __module__ = "spawnsafe"


class TransferWarning(UserWarning):
    """A repair that was made, or a silent difference from fork."""

    __module__ = "spawnsafe"
