"""The errors that Python has no class for."""


class UnsupportedError(ValueError):
    """A valid request that Ranvier cannot serve, such as a model with an op that it lacks."""


class CancelledError(Exception):
    """The caller stopped a program between two ops."""
