"""The errors that gpuzarr raises. Each message names the cause and, if there is one, the remedy."""


class GPUZarrError(Exception):
    """The base of every error that gpuzarr raises on purpose."""


class CorruptStreamError(GPUZarrError, ValueError):
    """A stream is truncated or damaged, or is no gpuzarr stream."""


class UsageError(GPUZarrError, ValueError):
    """An argument has a value that makes no sense."""


class MissingBoundError(UsageError):
    """Floats were given with no bound."""


class UnsupportedTypeError(UsageError, TypeError):
    """An array or argument is of a type that gpuzarr does not take."""


class JobError(GPUZarrError):
    """A source cannot be read, or a target cannot be written."""


class DeviceError(GPUZarrError, RuntimeError):
    """A back end is missing, or cannot be trusted."""
