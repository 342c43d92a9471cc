"""Turns any name from a file into one that is safe as a folder's, and that Zarr reads back."""

from __future__ import annotations

import hashlib
import re
from urllib.parse import quote

from gpuzarr.storage.details import DETAILS
from gpuzarr.storage.record import METADATA_FILES, RECORD, WORK_FOLDER

_RESERVED = {".", "..", *METADATA_FILES, DETAILS, RECORD, WORK_FOLDER}
_UNSAFE = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]")
_MAX_BYTES = 255


def safe_name(name: str) -> str:
    """Return the name with whatever is unsafe percent-encoded, and shortened if it is too long."""
    if name.lower() in _RESERVED:
        return name.replace(".", "%2E")
    safe = _UNSAFE.sub(lambda found: quote(found[0], safe="", errors="surrogatepass"), name)
    encoded = safe.encode()
    if len(encoded) > _MAX_BYTES:
        start = encoded[: _MAX_BYTES - 17].decode(errors="ignore")
        return f"{start}-{hashlib.sha256(encoded).hexdigest()[:16]}"
    return safe or "%00"
