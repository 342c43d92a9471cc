"""Defines the numcodecs codec, for Zarr format 2."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from numcodecs.abc import Codec
from numcodecs.compat import ndarray_copy

from gpuzarr.api import as_bytes, compress_chunk, decompress, inspect
from gpuzarr.backends.arrays import as_array, to_host
from gpuzarr.codecs import bfloat16, pipeline
from gpuzarr.codecs.configuration import (
    CODEC_BOUNDS,
    CODEC_NAME,
    codec_settings,
    lattice_side,
    to_json,
)
from gpuzarr.codecs.flattening import warn_if_flattened
from gpuzarr.codecs.lattice import unfolded
from gpuzarr.codecs.write_once import check_writable
from gpuzarr.format.elements import element_of
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Keep, Limits


class GPUZarr(Codec):  # type: ignore[misc]
    """Error-bounded compression for Zarr format 2: pass it as `compressors`.

    The settings are those of `gpuzarr.compress`, without `range_error`. Format 2 does not tell a
    codec the array's fill value: put it in `keep`, unless it is 0 or NaN.
    """

    codec_id = CODEC_NAME
    _lattice: int | None = None  # which a codec that version 0.1.0 pickled lacks

    abs_error = property(attrgetter("_settings.abs_error"))
    pointwise_error = property(attrgetter("_settings.pointwise_error"))
    lossless = property(attrgetter("_settings.lossless"))
    mode = property(attrgetter("_settings.mode"))
    keep = property(attrgetter("_settings.keep"))
    limits = property(attrgetter("_settings.limits"))

    def __init__(
        self,
        *,
        abs_error: float | None = None,
        pointwise_error: float | None = None,
        lossless: bool = False,
        mode: str = "fast",
        keep: Keep = (),
        limits: Limits = None,
        **unknown: Any,
    ) -> None:
        known = {
            "abs_error": abs_error,
            "pointwise_error": pointwise_error,
            "lossless": lossless,
            "mode": mode,
            "keep": keep,
            "limits": limits,
        }
        self._settings = codec_settings(known | unknown)
        self._lattice = lattice_side(unknown)

    def encode(self, buf: Any) -> bytes:
        array = as_array(buf)
        self._settings.require_bound(element_of(array.dtype), CODEC_BOUNDS)
        check_writable(self._settings, array.dtype)
        # Zarr takes the decoded memory as it lies, so Fortran order has to come back as such.
        transposed = bool(array.flags.f_contiguous and not array.flags.c_contiguous)
        if transposed:
            array = array.T
        header = make_header(array.shape, array.dtype, self._settings, transposed)
        stream = as_bytes(compress_chunk(array, header))
        warn_if_flattened(self, self._settings, array, stream)
        return stream

    def decode(self, buf: Any, out: Any = None) -> Any:
        # So does the byte order, which only the CPU restores.
        found = inspect(buf)
        decoded = decompress(buf, device=None if found.dtype.isnative else "cpu")
        if self._lattice:
            decoded = unfolded(decoded, found.abs_error, found.limits)
        return decoded if out is None else ndarray_copy(to_host(decoded), out)

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id, **to_json(self._settings, self._lattice)}

    def __repr__(self) -> str:
        given = to_json(self._settings, self._lattice)
        settings = ", ".join(f"{key}={value!r}" for key, value in given.items())
        return f"{type(self).__name__}({settings})"


bfloat16.register()
pipeline.install()
