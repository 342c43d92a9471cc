"""Keeps obstore's clients, and turns its errors into one line that names the cause."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import pickle
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpuzarr.errors import import_extra

# obstore's own limit of 30 seconds counts the whole transfer, and a shard may take longer.
_CLIENT_DEFAULTS = {"timeout": "10 minutes"}
_SETTINGS = ("GOOGLE_", "AZURE_", "SERVICE_ACCOUNT", "IDENTITY_ENDPOINT")
# Once obstore is given any client option, it takes none from the environment.
_CLIENT_VARIABLES = ("allow_http", "timeout", "connect_timeout", "proxy_url")
_NOT_HTTPS = "the endpoint is not https: if need be, set AZURE_ALLOW_HTTP or GOOGLE_ALLOW_HTTP=1"
_ROOT_CAUSE = re.compile(r'(InvalidCertificate)|(?:message|error): "([^"]+)"')
_REFUSED = re.compile(r"status code: 40[13]\b|token request|TokenRequest", re.IGNORECASE)


class UnsupportedRequestError(OSError):
    """The server does not offer what was asked of it, such as a range of an object."""


def import_obstore() -> Any:
    """Return the module obstore, or raise a JobError that says how to install it."""
    return import_extra("obstore", "obstore", "a gs://, az:// or https:// URL")


def with_client_variables(prefix: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options, with client options from variables such as AZURE_ALLOW_HTTP."""
    found = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in _CLIENT_VARIABLES}
    given = dict(options.get("client_options") or {})
    return {**options, "client_options": {k: v for k, v in found.items() if v} | given}


def client(class_name: str, root: str, options: Mapping[str, Any]) -> Any:
    """Return obstore's store of that class for a bucket or a server.

    It is made once in a process, and takes its credentials from that process's environment.
    """
    import cloudpickle  # as a provider of credentials may be any function

    environment = tuple((k, os.environ[k]) for k in os.environ if k.startswith(_SETTINGS))
    return _client(class_name, root, cloudpickle.dumps(dict(options)), environment, os.getpid())


@functools.lru_cache(maxsize=16)
def _client(class_name: str, root: str, pickled_options: bytes, *_: object) -> Any:
    """Make a client. The further arguments only tell the cache when a new one is needed."""
    options = pickle.loads(pickled_options)
    options["client_options"] = _CLIENT_DEFAULTS | dict(options.get("client_options") or {})
    try:
        return getattr(import_obstore().store, class_name)(root, **options)
    except TypeError as error:
        raise OSError(f"obstore does not take these storage options: {error}") from error


@contextlib.contextmanager
def explained(place: str, advice: str) -> Iterator[None]:
    """Raise obstore's errors as OSErrors. A refusal names the `place`, and ends with `advice`."""
    errors = import_obstore().exceptions
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, _one_line(error)) from error
    except errors.AlreadyExistsError as error:
        raise FileExistsError(errno.EEXIST, _one_line(error)) from error
    except errors.NotSupportedError as error:
        raise UnsupportedRequestError(_one_line(error)) from error
    except (errors.BaseError, NotImplementedError, ValueError) as error:
        cause = _one_line(error)
        if _REFUSED.search(cause):  # obstore has a class for this, but not in every request
            message = f"{place} refused access ({cause}); {advice}"
            raise PermissionError(errno.EACCES, message) from error
        if re.search(r"BadScheme|scheme is not allowed", str(error)):
            cause = _NOT_HTTPS
        raise OSError(cause) from error


def _one_line(error: BaseException) -> str:
    """Return an error's text without obstore's dump of it, and without the queries of URLs.

    A query may be a signature, which should not end up in a log.
    """
    text, _, dump = str(error).partition("\n\nDebug source:")
    if root_cause := _ROOT_CAUSE.search(dump):  # which the text lacks if no connection was made
        text += f" ({root_cause[1] or root_cause[2]})"
    text = re.sub(r"(://[^\s?]+)\?\S+", r"\1", text)
    text = re.sub(r", max_retries: \d+, retry_timeout: \S+|</?[?A-Za-z][^>]*>", " ", text)
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:600].rstrip(":")
