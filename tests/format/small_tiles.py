"""Streams with tiles that the encoder would not choose, so that a small array fills many lanes."""

from unittest import mock

import gpuzarr
from gpuzarr.backends import fast_path
from gpuzarr.format import header
from gpuzarr.format.tiling import Tiling


def _forget_tilings():
    header.make_header.cache_clear()
    fast_path._encoder.cache_clear()


def compress_in_tiles(array, tile_shape, **settings):
    """The array's last two axes are the rows and columns."""
    tiling = Tiling((min(array.ndim - 1, 1), 1, 0), tile_shape)
    _forget_tilings()
    try:
        with mock.patch.object(header, "choose_tiling", return_value=tiling):
            return gpuzarr.compress(array, **settings)
    finally:
        _forget_tilings()
