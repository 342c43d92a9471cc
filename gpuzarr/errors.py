"""The errors that gpuzarr raises. Each message names the cause and, if there is one, the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


class GPUZarrError(Exception):
    """The base of every error that gpuzarr raises on purpose."""


class CorruptStreamError(GPUZarrError, ValueError):
    """A stream is truncated or damaged, or is no gpuzarr stream."""


class UsageError(GPUZarrError, ValueError):
    """An argument has a value that makes no sense."""


class UnsupportedTypeError(UsageError, TypeError):
    """An array or argument is of a type that gpuzarr does not take."""


class RegionError(UsageError, IndexError):
    """An index is out of range, or of a kind that gpuzarr does not take."""


class JobError(GPUZarrError):
    """A source cannot be read, or a target cannot be written."""


class TargetHeldError(UsageError, JobError):
    """Another job is writing the target, whose location is this error's one argument."""

    def __str__(self) -> str:
        return f"another job is writing {self.args[0]}: wait for it to end"


class DeviceError(GPUZarrError, RuntimeError):
    """A back end is missing, or cannot be trusted."""


class UnreadableSourceError(JobError):
    """A part of a source cannot be read. The job resumes once that part is repaired."""


@contextmanager
def os_errors(failure: str) -> Iterator[None]:
    """Report the system's errors as `failure`, such as "cannot write out.zarr", and their cause."""
    try:
        yield
    except OSError as error:
        raise JobError(f"{failure}: {error.strerror or error}") from error


def install_hint(extra: str) -> str:
    """pip takes the extra from the installed gpuzarr, whether a wheel or a clone gave that."""
    return f"run `pip install 'gpuzarr[{extra}]'`"


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == module
        cause = "" if is_absent else f" ({error})"
        raise JobError(f"{purpose} needs {module}{cause}: {install_hint(extra)}") from error
