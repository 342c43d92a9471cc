"""What a worker does in a sort: sort a run, cut it into pieces, or find the order of a bucket."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from gpuzarr.api import compress
from gpuzarr.backends.arrays import Array
from gpuzarr.pipelines.sorting.columns import Column, order_file
from gpuzarr.pipelines.sorting.scratch import ScratchFiles

SPLITTER_KEYS, SPLITTER_ROWS = "splitter-keys", "splitter-rows"
_SAMPLES = 256
_MOST_SLOTS_A_KEY = 4
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def stable_order(keys: Array) -> Array:
    """Return the indices that sort integer keys, with equal ones in the order that they had.

    Distinct keys that lie close together, as IDs do, are put straight into their places. Otherwise
    each index goes below its key, if it fits, as NumPy sorts values far faster than indices.
    """
    keys = keys.astype(keys.dtype.newbyteorder("="), copy=False)
    bits, least = (len(keys) - 1).bit_length(), keys.min()
    span = int(keys.max()) - int(least)
    if span.bit_length() + bits > 64:
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.uint64)
    packed -= least.astype(np.uint64)
    if len(keys) <= span + 1 <= _MOST_SLOTS_A_KEY * len(keys):
        slots = np.full(span + 1, -1, np.int32)
        slots[packed.view(np.int64)] = np.arange(len(keys), dtype=np.int32)
        if len(order := slots[slots >= 0]) == len(keys):
            return order
    packed <<= np.uint64(bits)
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= np.uint64((1 << bits) - 1)
    return packed.view(np.int64)


def sort_run(
    files: ScratchFiles, columns: Sequence[Column], run: int, start: int, stop: int
) -> tuple[Array, Array]:
    """Sort some rows by the first column, and write each column that is not there yet.

    Returns a sample of the sorted keys, and their rows among the pass's runs.
    """
    key, files = columns[0], files.below(str(run))
    if missing := [column for column in columns if not files.has(column.name)]:
        keys = key.rows(start, stop)
        order = stable_order(keys)
        written: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:  # the disk works while the next column is read
            for column in missing:
                values = (keys if column is key else column.rows(start, stop)).take(order, axis=0)
                if written:
                    written.result()
                written = writer.submit(files.write, column.name, values)
        assert written
        written.result()
    # Each run's sample has another phase, or shuffled runs would all offer the same few keys.
    step = max((stop - start) // _SAMPLES, 1)
    rows = np.arange(int(run * _GOLDEN_RATIO % 1 * step), stop - start, step)
    sample, size = np.empty(len(rows), key.dtype), key.row_bytes
    memory = sample.view(np.uint8).data
    spans = [(row * size, memory[n * size : (n + 1) * size]) for n, row in enumerate(rows.tolist())]
    files.read_into(key.name, spans)
    return sample, rows + start


def cut_run(files: ScratchFiles, key: Column, run: int, start: int, stop: int) -> Array:
    """Cut a sorted run at the splitters. Returns each piece's bucket, first row and length.

    Equal keys are told apart by their rows, so that no bucket grows large, and the sort is stable.
    """
    keys, splitters = np.empty(stop - start, key.dtype), files.load(SPLITTER_KEYS)
    files.read_into(f"{run}/{key.name}", [(0, keys.view(np.uint8).data)])
    below, above = (
        np.searchsorted(keys, splitters, "left"),
        np.searchsorted(keys, splitters, "right"),
    )
    cuts = np.concatenate(
        [[0], np.clip(files.load(SPLITTER_ROWS) - start, below, above), [len(keys)]]
    )
    buckets = np.flatnonzero(np.diff(cuts))
    return np.stack([buckets, cuts[buckets] + start, np.diff(cuts)[buckets]], axis=1)


def order_buckets(
    files: ScratchFiles,
    key: Column,
    first: int,
    edges: Sequence[int],
    summarise: Callable[[Array], Array],
) -> list[Array]:
    """Write the order of each bucket from `first` on, and return a summary of its sorted keys."""
    summaries = []
    for index in range(len(edges) - 1):
        keys = key.rows(edges[index], edges[index + 1])
        order = stable_order(keys)
        if not files.has(name := order_file(first + index)):
            files.write(name, compress(order.astype(np.int32), threads=1))
        summaries.append(summarise(keys.take(order)))
    return summaries
