"""Checks that xarray's encoding of a variable holds its values.

An encoding outlives changes to the values, and xarray then rounds them, or wraps them around, in
silence. No bound would hold, and `verify` would compare with what was already lost.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.sources.attributes import DECODING, MASKS

# Unpacking multiplies and adds, so a value that came from a file may be off by this many roundings.
_ROUNDINGS = 2


def checked_values(name: str, given: Any, encoded: Any) -> Any:
    """Those of `encoded`. A Dask array is checked a block at a time, as it is computed."""
    added = {k: v for k, v in encoded.attrs.items() if k in DECODING and k not in given.attrs}
    is_recoded = encoded.dtype != given.dtype or not added.keys() <= set(MASKS)
    if given.dtype.kind not in "iuf" or not is_recoded:
        return encoded.data
    check = partial(_checked, name, added)
    if given.chunks is None:
        return check(given.data, encoded.data)
    import dask.array

    map_blocks: Any = dask.array.map_blocks
    return map_blocks(check, given.data, encoded.data, dtype=encoded.dtype, meta=encoded.data._meta)


def _checked(name: str, attributes: dict[str, Any], given: Array, stored: Array) -> Array:
    from xarray import Variable, conventions

    values = given.reshape(-1)
    variable = Variable("values", stored.reshape(-1), attributes)
    decoded = conventions.decode_cf_variable(name, variable, decode_endianness=False).data
    is_masked = np.isnan(values)
    for key in attributes.keys() & MASKS:
        for mask in np.ravel(attributes[key]):
            is_masked |= values == mask
    held = (decoded == values) | (is_masked & np.isnan(decoded))
    if "scale_factor" in attributes or "add_offset" in attributes:
        spacing = max(np.finfo(a.dtype).eps for a in (values, decoded) if a.dtype.kind == "f")
        with np.errstate(invalid="ignore", over="ignore"):
            size = abs(decoded) + abs(attributes.get("add_offset", 0))
            held |= np.isfinite(size) & (abs(decoded - values) <= _ROUNDINGS * spacing * size)
    if not held.all():
        first = int(held.argmin())
        raise UsageError(
            f"xarray's encoding of {name} as {stored.dtype} would turn {values[first]} into "
            f"{decoded[first]}: call drop_encoding() first"
        )
    return stored
