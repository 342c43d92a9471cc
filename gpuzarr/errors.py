"""The errors that gpuzarr raises. Each message names the cause and, if there is one, the remedy."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from gpuzarr.messages import Message, Remedy


class GPUZarrError(Exception):
    """The base of every error that gpuzarr raises on purpose.

    `str(error)` gives the cause, and then the remedy if there is one.

    Attributes:
        message: The cause. One that names a setting is a `Message`, a kind of string from which
            the command line can show that setting's flag.
        remedy: What the user can do about it, or None.
    """

    def __init__(self, message: str = "", remedy: Remedy | None = None) -> None:
        super().__init__(message if remedy is None else Message("{}: {}", message, remedy))
        self.message, self.remedy = message, remedy

    @property
    def text(self) -> str:
        """The same text as `str(error)`. It is a `Message` if it names settings."""
        return next((part for part in self.args if isinstance(part, Message)), str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call `__init__` with the finished text, which a subclass may add to.
        return _unpickled, (type(self), self.args), vars(self)


def _unpickled(kind: type[GPUZarrError], args: tuple[Any, ...]) -> GPUZarrError:
    error = kind.__new__(kind)
    error.args = args
    return error


class CorruptStreamError(GPUZarrError, ValueError):
    """A stream is truncated or damaged, or is not a gpuzarr stream."""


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
    """A GPU or a back end is missing, or has failed its self-test."""


class UnreadableSourceError(JobError):
    """A part of a source cannot be read. The job resumes once that part is repaired."""


@contextmanager
def os_errors(failure: str) -> Iterator[None]:
    """Turn an OSError into a JobError that starts with `failure`, such as "cannot write out"."""
    try:
        yield
    except OSError as error:
        raise JobError(f"{failure}: {error.strerror or error}") from error


@cache
def install_hint(extra: str) -> str:
    """Return the words that tell a user how to install one of gpuzarr's extras.

    The command names the extra's own packages, so it works wherever gpuzarr came from.
    """
    if packages := _packages_of(extra):
        return f"run `pip install {shlex.join(packages)}`"
    return f"run `pip install '.[{extra}]'` in gpuzarr's source folder"


def _packages_of(extra: str) -> list[str]:
    """Return an extra's requirements, or none if gpuzarr runs from a folder, not installed."""
    from importlib import metadata  # which is slow to import

    try:
        requirements = metadata.requires("gpuzarr") or []
    except metadata.PackageNotFoundError:
        return []
    packages = []
    for requirement in requirements:
        package, _, marker = requirement.partition("; ")
        if marker == f'extra == "{extra}"':
            if package.startswith("gpuzarr["):
                others = package.removeprefix("gpuzarr[").removesuffix("]").split(",")
                packages += [found for other in others for found in _packages_of(other)]
            else:
                packages.append(package)
    return packages


def cuda_install_hint(stem: str = "cuda") -> str:
    """Return the words for an extra that has a form for each CUDA, such as cuda13 and cuda12."""
    return f"{install_hint(f'{stem}13')} (for CUDA 12, {install_hint(f'{stem}12')})"


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional module, or raise a JobError that says which extra `purpose` needs."""
    try:
        return import_module(module)
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == module
        cause = "" if is_absent else f" ({error})"
        raise JobError(f"{purpose} needs {module}{cause}: {install_hint(extra)}") from error
