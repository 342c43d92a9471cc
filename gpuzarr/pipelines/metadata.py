"""The target's zarr.json, written by Zarr itself."""

from __future__ import annotations

from typing import Any

import zarr
from zarr.storage import MemoryStore

from gpuzarr.codecs.configuration import to_json
from gpuzarr.codecs.zarr3 import GPUZarrCodec
from gpuzarr.format.elements import element_of
from gpuzarr.format.settings import Settings
from gpuzarr.pipelines.layout import Layout
from gpuzarr.sources.protocol import Source


def array_metadata(source: Source, layout: Layout, settings: Settings) -> bytes:
    objects: dict[str, Any] = {}
    zarr.create_array(
        MemoryStore(objects),
        zarr_format=3,
        shape=source.shape,
        dtype=element_of(source.dtype).dtype,
        chunks=layout.chunks,
        shards=layout.shards,
        serializer=GPUZarrCodec(**to_json(settings)),
        filters=None,
        compressors=None,
        fill_value=source.fill_value,
        attributes=source.attributes,
        dimension_names=source.dimension_names,
        chunk_key_encoding={"name": "default", "separator": "/"},
    )
    return bytes(objects["zarr.json"].to_bytes())
