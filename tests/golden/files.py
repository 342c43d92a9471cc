"""The files that release 0.1.0 wrote. Nothing here or elsewhere can write them again.

A release that adds to the format adds a folder beside this one, and leaves this one as it is.
"""

import hashlib
import json
from pathlib import Path

from tests.support.checks import bits

FOLDER = Path(__file__).with_name("0.1.0")
PINS = json.loads(FOLDER.with_name("0.1.0.json").read_text())
STREAMS = [path for path in PINS["values"] if path.startswith("streams/")]
STORES = ["zarr2", "zarr2-fortran", "zarr3", "zarr3-sharded", "pipeline2", "pipeline3"]


def digest(array):
    """Of the type, the shape and every bit."""
    values = bits(array)
    content = values.astype(values.dtype.newbyteorder("<")).tobytes()
    return hashlib.sha256(f"{array.dtype.name} {array.shape} ".encode() + content).hexdigest()[:32]
