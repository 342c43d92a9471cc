"""What a worker does to verify a range of blocks. It decodes through Zarr, as a reader would."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.errors import UnreadableSourceError, os_errors
from gpuzarr.format.tiling import Shape
from gpuzarr.pipelines.comparison import Tally
from gpuzarr.pipelines.feed import Feed
from gpuzarr.pipelines.lanes import Lane, in_lanes
from gpuzarr.sources.zarr_arrays import ZarrInventory
from gpuzarr.storage.pieces import Region, cut, describe, within
from gpuzarr.storage.protocol import join
from gpuzarr.storage.runs import Runs
from gpuzarr.storage.shards import index_bytes, index_fault


@dataclass
class Findings:
    tally: Tally
    objects: int = 0
    missing: list[str] = field(default_factory=list)
    damaged: dict[str, str] = field(default_factory=dict)
    """The cause, by key."""
    differing: list[str] = field(default_factory=list)

    def merge(self, other: Findings) -> None:
        self.tally.merge(other.tally)
        self.objects += other.objects
        self.missing += other.missing
        self.damaged |= other.damaged
        self.differing += other.differing


@dataclass(frozen=True)
class Checker:
    path: str
    decoded: Feed
    portion: Shape
    """What is decoded at once."""
    inventory: ZarrInventory | None
    shard_chunks: int | None
    """How many a shard has, if its index is of the usual kind."""
    bound: float | None
    keep: tuple[float, ...]
    with_histogram: bool
    is_pointwise: bool

    def new_findings(self) -> Findings:
        return Findings(Tally(self.bound, self.with_histogram, self.is_pointwise))

    def check(self, _: Feed, blocks: Runs) -> list[Findings]:
        return in_lanes(lambda _, block: self._block(block, None), blocks, self.decoded.block_bytes)

    def compare(self, source: Feed, blocks: Runs) -> list[Findings]:
        def step(lane: Lane, block: int) -> Findings:
            return self._block(block, to_host(lane.read(source, source.blocks.region(block))))

        return in_lanes(step, blocks, 2 * source.block_bytes)

    def _block(self, block: int, original: Array | None) -> Findings:
        findings, region = self.new_findings(), self.decoded.blocks.region(block)
        with os_errors(f"cannot read {self.decoded.label}"):
            sound = self._sound_objects(region, findings)
        for key, whole in sound.items():
            faults = findings.tally.faults
            for part in cut(whole, self.portion):
                try:
                    decoded = self.decoded.read(part)
                except UnreadableSourceError as error:
                    findings.damaged[key] = str(error.__cause__)
                    break
                if original is not None:
                    findings.tally.add(original[within(part, region)], decoded, self.keep)
            findings.differing += [key] * (findings.tally.faults > faults)
        return findings

    def _sound_objects(self, region: Region, findings: Findings) -> dict[str, Region]:
        """Those that are worth decoding. One that was never written decodes as fill."""
        if self.inventory is None:
            return {self.path + describe(region): region}
        folder, sound = self.inventory.folder, {}
        for number in self.inventory.pieces.overlapping(region):
            own_key = self.inventory.keys.key(number)
            key, entry = join(self.path, own_key), folder.stat(own_key)
            findings.objects += entry is not None
            if entry is None and number in self.inventory.required:
                findings.missing.append(key)
            elif entry and (fault := self._fault(own_key, entry.size or 0)):
                findings.damaged[key] = fault
            else:
                sound[key] = self.inventory.pieces.region(number)
        return sound

    def _fault(self, key: str, size: int) -> str | None:
        """What Zarr would take for an object, or a chunk, that was never written."""
        if size == 0:
            return "it is empty"
        if self.shard_chunks is None or self.inventory is None:
            return None
        tail = self.inventory.folder.read(key, last=index_bytes(self.shard_chunks))
        return index_fault(tail or b"", self.shard_chunks, size)
