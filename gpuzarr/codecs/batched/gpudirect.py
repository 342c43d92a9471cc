"""Reads compressed chunks from local files straight into GPU memory, through KvikIO."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout, Part
from gpuzarr.codecs.batched.fetching import Batch, Map, Stream, locate, parse_stream
from gpuzarr.errors import cuda_install_hint
from gpuzarr.format.header import USUAL_HEADER_BYTES
from gpuzarr.storage.ranges import FileRange, LocalObjects

# GPUDirect Storage copies through a buffer of its own unless both addresses are on a page's edge.
_PAGE_BYTES = 4096
# KvikIO takes two file descriptors for each file.
_READS_AT_ONCE = 64


def find_kvikio() -> Any | None:
    """Return the module `kvikio` if it is installed and is to be used, or else None.

    Where it finds no GPUDirect Storage, it reads through host memory, as gpuzarr does by itself.
    It is then used only if that compatibility mode was asked for.
    """
    if sys.modules.get("kvikio") is None and importlib.util.find_spec("kvikio") is None:
        return None
    try:
        kvikio, defaults = map(importlib.import_module, ("kvikio", "kvikio.defaults"))
        is_asked_for = defaults.get("compat_mode") == kvikio.CompatMode.ON
        return kvikio if is_asked_for or not defaults.is_compat_mode_preferred() else None
    except (ImportError, AttributeError, OSError, RuntimeError) as error:
        warnings.warn(
            f"KvikIO is installed but unusable ({error}), so files are read through host memory: "
            f"{cuda_install_hint('kvikio')}",
            RuntimeWarning,
            stacklevel=2,
        )
        return None


def fetch_to_gpu(
    kvikio: Any,
    gpu: Gpu,
    objects: LocalObjects,
    layout: ChunkLayout,
    parts: Sequence[Part],
    each: Map = map,
) -> Batch:
    """Fetch a batch into GPU memory. The host reads only shard indexes and stream headers."""
    runs = locate(objects, layout, parts)
    sources: list[Any] = [run.found for run in runs]
    ranges = [_from_page_start(source) for source in sources]
    starts = [0, *itertools.accumulate(-(-r.size // _PAGE_BYTES) * _PAGE_BYTES for r in ranges)]
    streams: list[Stream | None] = [None] * len(parts)

    def parse(number: int) -> None:
        source, within = sources[number], 0
        offset = starts[number] + source.start - ranges[number].start
        for member, size in runs[number].members:
            head = source._replace(start=source.start + within, size=min(size, USUAL_HEADER_BYTES))
            extent = offset + within, offset + within + size
            streams[member] = parse_stream(
                objects.location, layout, parts[member], head.read(), extent
            )
            within += size

    list(each(parse, range(len(runs))))
    with gpu.current():
        memory = gpu.empty(starts[-1] + _PAGE_BYTES, "u1")
        stored = memory[-memory.data.ptr % _PAGE_BYTES :]
        # The pool may have lent this memory to work that is still queued, and KvikIO does not wait.
        gpu.mark().synchronize()
        reads = [(r, stored[at : at + r.size]) for r, at in zip(ranges, starts, strict=False)]
        for first in range(0, len(reads), _READS_AT_ONCE):
            _read_all(kvikio, reads[first : first + _READS_AT_ONCE])
    return Batch(layout, objects.location, parts, streams, stored)


def _from_page_start(source: FileRange) -> FileRange:
    lead = source.start % _PAGE_BYTES
    return source._replace(start=source.start - lead, size=source.size + lead)


def _read_all(kvikio: Any, reads: Sequence[tuple[FileRange, Array]]) -> None:
    """Start the reads, and wait for every one, also after a failure, before closing its file."""
    files: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        for source, buffer in reads:
            path = f"{source.folder.path}/{source.key}"
            try:
                if path not in files:
                    files[path] = stack.enter_context(kvikio.CuFile(path, "r"))
                future = files[path].pread(buffer, source.size, source.start)
            except RuntimeError as error:
                raise OSError(f"KvikIO cannot read {path}: {error}") from error
            stack.callback(_finish, future, path, source.size)


def _finish(future: Any, path: str, size: int) -> None:
    try:
        count = future.get()
    except RuntimeError as error:
        raise OSError(f"KvikIO cannot read {path}: {error}") from error
    if count != size:
        raise OSError(f"{path} ends early: KvikIO read {count} bytes of {size}")
