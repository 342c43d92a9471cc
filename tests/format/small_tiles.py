"""Streams with tiles that the encoder would not choose, so that a small array fills many lanes."""

import struct
import zlib
from unittest import mock

import gpuzarr
from gpuzarr import api
from gpuzarr.format.header import make_header, parse_header


def retiled(header, tile_shape, merged=None):
    """The header with other tiles, and perhaps other counts of merged axes."""
    content = bytearray(header.encoded[:-4])
    struct.pack_into("<3Bx3H", content, 14, *(merged or header.tiling.merged), *tile_shape)
    encoded = bytes(content) + struct.pack("<I", zlib.crc32(content))
    return parse_header(encoded, header.rounds, header.may_step)


def compress_in_tiles(array, tile_shape, **settings):
    """The array's last two axes are the rows and columns."""

    def make(*arguments):
        return retiled(make_header(*arguments), tile_shape, (min(array.ndim - 1, 1), 1, 0))

    with (
        mock.patch.object(api, "make_header", make),
        mock.patch.object(api, "try_compress", return_value=None),
    ):
        return gpuzarr.compress(array, **settings)
