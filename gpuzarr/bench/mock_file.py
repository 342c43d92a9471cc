"""A large synthetic .npy file, for the parts that time a whole job."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.bench import fields
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.storage.locations import folder_at

_BLOCK_BYTES = 64 << 20
_FEWEST_BLOCKS = 8
_CHUNKS_AN_AXIS = (4, 4, 1)


@dataclass(frozen=True)
class MockFile:
    """A file that repeats one block of float32 along its first axis. A block makes one shard."""

    path: Path
    block: Array
    blocks: int
    bound: float

    @classmethod
    def written(cls, path: Path, nbytes: int) -> MockFile:
        """Write a file of about that size, and return its description."""
        depth, *plane = fields.box_shape(min(nbytes // _FEWEST_BLOCKS, _BLOCK_BYTES) // 4)
        block = fields.rough((-(-depth // _CHUNKS_AN_AXIS[0]) * _CHUNKS_AN_AXIS[0], *plane))
        blocks = max(nbytes // block.nbytes, 1)
        write_repeated(path, block, blocks)
        return cls(path, block, blocks, fields.bound_of(block))

    @property
    def nbytes(self) -> int:
        return self.blocks * int(self.block.nbytes)

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(n // count for n, count in zip(self.block.shape, _CHUNKS_AN_AXIS, strict=True))

    @property
    def chunks_of_block(self) -> list[Array]:
        return [
            self.block[region] for region in RegularGrid(self.block.shape, self.chunks).regions()
        ]

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `compress_store` to compress it with."""
        return {"abs_error": self.bound, "chunks": self.chunks, "shards": self.block.shape}

    def read_all(
        self, buffers: Sequence[Array], then: Callable[[int], object] | None = None
    ) -> None:
        """Read every block, with a thread for each buffer, and then call `then` with its index."""
        folder = folder_at(self.path.parent, "source")
        start = self.path.stat().st_size - self.nbytes

        def read(thread: int, block: int) -> None:
            span = start + block * self.block.nbytes, buffers[thread].data
            folder.read_into(self.path.name, [span])
            if then:
                then(thread)

        in_threads(read, self.blocks, len(buffers))


def in_threads(work: Callable[[int, int], object], count: int, threads: int) -> None:
    """Call `work(thread, number)` for each number below `count`, shared among the threads."""

    def drive(thread: int) -> None:
        for number in range(thread, count, threads):
            work(thread, number)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(drive, range(threads)))


def write_repeated(path: Path, slab: Array, repeats: int) -> None:
    """Write a .npy file that repeats a slab. It is on the disk before anything is timed."""
    shape = (repeats * len(slab), *slab.shape[1:])
    with path.open("wb") as file:
        header = np.lib.format.header_data_from_array_1_0(slab) | {"shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([slab.data] * repeats)
        file.flush()
        os.fsync(file.fileno())
