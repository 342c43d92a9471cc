"""Plans how one array of a store grows, and writes its new blocks on a worker."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import os_errors
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import RegularGrid, whole
from gpuzarr.pipelines.appending.edge_encoder import EdgeEncoder
from gpuzarr.pipelines.appending.matching import Match
from gpuzarr.pipelines.planning.layout import plan_layout
from gpuzarr.pipelines.planning.plan import ArrayPlan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.writing.tasks import ArrayWriter, Written
from gpuzarr.sources.core.protocol import Origin, Source, SourceArray, fill_of
from gpuzarr.sources.joining.encodings import Encoding
from gpuzarr.sources.joining.segments import Piece, Segment, SegmentReader, along, segments_of
from gpuzarr.sources.zarr.metadata import StoredArray
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.record import renumbered

_TRIED_LENGTH = 16


@dataclass
class Growth:
    """One array of a store that gets new steps, and how far the writing of those has come."""

    stored: StoredArray
    plan: ArrayPlan
    """Of the whole array, once it has grown."""
    encoder: EdgeEncoder
    needed: RangeSet
    """The blocks that get new steps."""
    done: RangeSet = field(default_factory=RangeSet)
    written_objects: int = 0

    def objects(self) -> Iterator[int]:
        """Yield the numbers of the objects that get new steps."""
        return (number for block in self.needed for number in self.encoder.objects_in(block))

    def try_first_step(self, source: Source) -> None:
        """Read a few new values, so that most sources that do not fit fail before any writing."""
        grown, axis, length = self.plan.source, self.encoder.axis, self.encoder.length
        corner = whole(tuple(min(n, _TRIED_LENGTH) for n in grown.shape))
        if grown.origin is Origin.STAMPED and grown.nbytes:
            block_reader = BlockReader.of(source.label(grown.path), grown, self.plan.layout.blocks)
            block_reader.read(along(corner, axis, length, length + 1))

    def resume_from(self, finished: RangeSet) -> None:
        """Count as done those blocks of an earlier run that are still as it left them.

        One that holds earlier steps too is not, as another program may have rewritten it since.
        """
        encoder, blocks = self.encoder, self.plan.layout.blocks
        self.done = RangeSet.of(
            block
            for block in finished & self.needed
            if blocks.region(block)[encoder.axis].start >= encoder.length
            and all(encoder.folder.stat(encoder.key(n)) for n in encoder.objects_in(block))
        )


def plan_growth(folder: Folder, store: Source, match: Match, is_new: Array) -> Growth:
    """Plan to add the source's steps for which `is_new` holds, in the array's stored layout."""
    stored, own, axis = match.stored, match.given, match.axis
    assert axis is not None
    assert stored.inventory
    assert stored.chunks
    length = stored.shape[axis]
    shape = (*stored.shape[:axis], length + int(is_new.sum()), *stored.shape[axis + 1 :])
    encoding, kept = Encoding(stored.dtype), length - length % stored.chunks[axis]
    pieces = [
        Piece(store.name, stored.reader, encoding, sentinel=stored.sentinel),
        Piece("", own.reader, encoding, sentinel=own.sentinel),
    ]
    segments = segments_of(np.where(is_new, length + np.cumsum(is_new) - 1, -1), 1)
    table = SegmentReader.table([Segment(kept, length, 0, kept)] * (kept < length) + segments)
    reader = SegmentReader(axis, pieces, table, encoding, fill_of(stored.fill_value, stored.dtype))
    grown = SourceArray(
        stored.path, shape, stored.dtype, reader, own.origin, own.chunks, own.splits_chunks
    )
    layout = plan_layout(grown, stored.chunks, stored.shards, sharded=bool(stored.shards))
    rule = "as in the store"
    plan = ArrayPlan(
        grown, layout, stored.dtype, match.settings, None, stored.fill_value, {}, rule=rule
    )
    counts = stored.inventory.pieces.counts, layout.objects.counts
    encoder = EdgeEncoder(
        stored.path,
        replace(stored.inventory.keys, pieces=layout.objects),
        layout,
        stored.dtype,
        match.settings,
        stored.fill_value,
        axis=axis,
        length=length,
        folder=folder,
        required=renumbered(stored.inventory.required, *counts),
    )
    needed = layout.blocks.overlapping(along(whole(shape), axis, length, shape[axis]))
    return Growth(stored, plan, encoder, RangeSet.of(needed))


def write_and_settle(writer: ArrayWriter, block_reader: BlockReader, blocks: RangeSet) -> Written:
    """Write blocks and sync their folders, so that the journal may count them as done."""
    written, encoder = writer.write(block_reader, blocks), writer.encoder
    with os_errors(f"cannot write {writer.target.location}"):
        writer.target.settle(*(encoder.key(n) for b in blocks for n in encoder.objects_in(b)))
    return written


def keys_beyond(stored: StoredArray, shape: list[int]) -> Iterator[str]:
    """Yield the keys in an array's folder that it would have with that shape, and has not now."""
    if stored.inventory and len(shape) == len(stored.shape):
        now = stored.inventory.pieces
        then = RegularGrid(tuple(shape), now.piece)
        inside = renumbered(RangeSet.span(0, now.count), now.counts, then.counts)
        keys = replace(stored.inventory.keys, pieces=then)
        yield from map(keys.key, RangeSet.span(0, then.count) - inside)
