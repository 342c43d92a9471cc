"""Error-bounded compression of scientific arrays into Zarr, on GPUs and CPUs."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gpuzarr.errors import CorruptStreamError, GPUZarrError

if _TYPE_CHECKING:
    from gpuzarr.api import compress, decompress, inspect
    from gpuzarr.codecs.reading import read
    from gpuzarr.codecs.zarr2 import GPUZarr
    from gpuzarr.codecs.zarr3 import GPUZarrCodec
    from gpuzarr.compressed_array import CompressedArray
    from gpuzarr.estimate_api import estimate_store
    from gpuzarr.pipelines.export.decompress import decompress_store
    from gpuzarr.pipelines.inspection.info import describe_store
    from gpuzarr.runs.api import compress_run, verify_run
    from gpuzarr.store_api import compress_store
    from gpuzarr.verify_api import verify_store

__version__ = "0.2.0"

__all__ = [
    "CompressedArray",
    "CorruptStreamError",
    "GPUZarr",
    "GPUZarrCodec",
    "GPUZarrError",
    "compress",
    "compress_run",
    "compress_store",
    "decompress",
    "decompress_store",
    "describe_store",
    "estimate_store",
    "inspect",
    "read",
    "verify_run",
    "verify_store",
]

# The codec does without Zarr and Dask, and the program starts before NumPy is there.
_LAZY = {
    **dict.fromkeys(("compress", "decompress", "inspect"), "gpuzarr.api"),
    **dict.fromkeys(("compress_run", "verify_run"), "gpuzarr.runs.api"),
    "CompressedArray": "gpuzarr.compressed_array",
    "GPUZarr": "gpuzarr.codecs.zarr2",
    "GPUZarrCodec": "gpuzarr.codecs.zarr3",
    "read": "gpuzarr.codecs.reading",
    "compress_store": "gpuzarr.store_api",
    "decompress_store": "gpuzarr.pipelines.export.decompress",
    "describe_store": "gpuzarr.pipelines.inspection.info",
    "estimate_store": "gpuzarr.estimate_api",
    "verify_store": "gpuzarr.verify_api",
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'gpuzarr' has no attribute {name!r}")
        return globals().setdefault(name, getattr(_import_module(_LAZY[name]), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
