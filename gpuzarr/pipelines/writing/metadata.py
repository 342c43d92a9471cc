"""Makes the target's metadata, by having Zarr itself write it to memory."""

from __future__ import annotations

import warnings
from typing import Any

import numcodecs
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from gpuzarr.codecs.configuration import to_json
from gpuzarr.codecs.zarr2 import GPUZarr
from gpuzarr.codecs.zarr3 import GPUZarrCodec
from gpuzarr.errors import JobError
from gpuzarr.format.elements import is_element
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.writing.block_encoder import ZSTD
from gpuzarr.storage.details import details_objects


def metadata_objects(plan: Plan, arrays: list[ArrayPlan]) -> dict[str, bytes]:
    """Return the store's metadata files by key. `arrays` are the plan's, with measured bounds."""
    objects: dict[str, Any] = {}
    store = MemoryStore(objects)
    version: Any = plan.zarr_format
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what the specification has yet to settle
        for path, attributes in sorted(plan.source.groups.items()):
            zarr.create_group(store, path=path, zarr_format=version, attributes=attributes)
        for array in arrays:
            try:
                options = _options(array, version)
                if array.shuffling:
                    options |= array.shuffling.zarr_options(version, len(array.layout.shape))
                zarr.create_array(store, name=array.path or None, **options)
            except (TypeError, ValueError) as error:
                raise JobError(
                    f"Zarr cannot hold {plan.source.label(array.path)}: {error}"
                ) from error
        if plan.source.groups:
            zarr.consolidate_metadata(store, zarr_format=version)
    details = details_objects(plan.source.details, (array.path for array in arrays))
    return {key: bytes(content.to_bytes()) for key, content in objects.items()} | details


def _options(array: ArrayPlan, version: int) -> dict[str, Any]:
    settings = array.settings and to_json(array.settings, array.lattice)
    options: dict[str, Any] = {
        "zarr_format": version,
        "shape": array.layout.shape,
        "dtype": zarr.dtype.VariableLengthBytes() if array.dtype.kind == "O" else array.dtype,
        "chunks": array.layout.chunks,
        "fill_value": array.fill_value,
        "attributes": array.attributes,
    }
    if version == 2:
        # tensorstore refuses the key "checksum" here. A frame that has one is checked regardless.
        zstd = numcodecs.Zstd(ZSTD["level"], checksum=not is_element(array.dtype))
        compressor = GPUZarr(**settings) if settings else zstd
        separator = {"name": "v2", "separator": "/"}
        return options | {"compressors": compressor, "order": "C", "chunk_key_encoding": separator}
    return options | {
        "shards": array.layout.shards,
        "serializer": GPUZarrCodec(**settings) if settings else "auto",
        "filters": None,
        "compressors": None if settings else ZstdCodec(**ZSTD),
        "dimension_names": array.source.dimension_names or None,
        "chunk_key_encoding": {"name": "default", "separator": "/"},
    }
