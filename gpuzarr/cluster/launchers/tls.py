"""Makes a TLS key for one job, as an open scheduler would run anyone's code."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuzarr.errors import import_extra, os_errors


@contextlib.contextmanager
def job_key() -> Iterator[str]:
    """Yield a new file with a key and its certificate, which every member shows and alone trusts.

    It lies in the current folder, as the workers have to see it, and only its owner can read it.
    """
    import_extra("cryptography", "cluster", "a scheduler's key")
    from distributed import Security

    made = Security.temporary()  # type: ignore[no-untyped-call]
    with contextlib.ExitStack() as stack:
        with os_errors("cannot write the job's key in the current folder"):
            folder = tempfile.TemporaryDirectory(prefix=".gpuzarr-key-", dir=Path.cwd())
            path = Path(stack.enter_context(folder), "key.pem")
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(made.tls_worker_cert + made.tls_worker_key)
        yield str(path)


def security_of(key: str) -> Any:
    """Return Dask's security settings for a cluster whose members all use that key file."""
    from distributed import Security

    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{part}": key for role in roles for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=key, **files)  # type: ignore[no-untyped-call]
