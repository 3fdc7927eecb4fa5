"""The exception hierarchy."""


class SpinezooError(Exception):
    """The base class of all errors. The message says what was found, what was expected and what to do."""


class InputError(SpinezooError, ValueError):
    """A scan, mask, path or option cannot be used."""


class WeightsError(SpinezooError):
    """A model cannot be found, fetched, verified or loaded."""
