"""What a worker does to verify a range of blocks.

A CPU decodes through Zarr, as a reader would. A GPU takes a whole block at once, and hands one that
has any fault to the CPU, which names the objects. So both devices give the same verdict.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend
from gpuzarr.errors import UnreadableSourceError, os_errors
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, cut, describe, overlap, shape_of, within
from gpuzarr.pipelines.measures.comparison import ErrorStats
from gpuzarr.pipelines.measures.masks import Mask, add_to_stats
from gpuzarr.pipelines.measures.outliers import sample_of
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.gpu_workspace import GpuWorkspace
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.sources.zarr.arrays import ZarrInventory
from gpuzarr.storage.protocol import join
from gpuzarr.storage.shards import index_bytes, index_fault


@dataclass
class Findings:
    """What was found in some blocks of one array: its errors, and the keys of faulty objects."""

    stats: ErrorStats
    objects: int = 0
    missing: list[str] = field(default_factory=list)
    damaged: dict[str, str] = field(default_factory=dict)
    """The cause, by key."""
    differing: list[str] = field(default_factory=list)
    backends: set[str] = field(default_factory=set)
    samples: list[Array] = field(default_factory=list)
    """A few values of the source, if the bound is absolute."""

    def merge(self, other: Findings) -> None:
        """Add the findings for other blocks of the same array."""
        self.stats.merge(other.stats)
        self.objects += other.objects
        self.missing += other.missing
        self.damaged |= other.damaged
        self.differing += other.differing
        self.backends |= other.backends
        self.samples += other.samples


@dataclass(frozen=True)
class Checker:
    """The work of the tasks that verify one array. It is sent to the workers."""

    path: str
    decoded: BlockReader
    portion: Shape
    """What is decoded at once."""
    inventory: ZarrInventory | None
    shard_chunks: int | None
    """How many a shard has, if its index is of the usual kind."""
    bound: float | None
    keep: tuple[float, ...]
    with_histogram: bool
    is_pointwise: bool
    mask: Mask = field(default_factory=Mask)
    floor: float = 0.0
    """The error that a pointwise bound allows to any value."""
    given: tuple[Region, ...] | None = None
    """The regions that are compared, if the source has only those."""

    def new_findings(self) -> Findings:
        """Return empty findings, set up for this array's bound."""
        return Findings(ErrorStats(self.bound, self.with_histogram, self.is_pointwise, self.floor))

    def check(self, _: BlockReader, blocks: RangeSet) -> list[Findings]:
        """Decode each block."""

        def step(workspace: Workspace, block: int) -> Findings:
            return self._block(workspace, block, None)

        return run_overlapped(step, blocks, self.decoded.block_bytes, self._gpu(self.decoded))

    def compare(self, source: BlockReader, blocks: RangeSet) -> list[Findings]:
        """Decode each block, and measure it against the source's."""

        def step(workspace: Workspace, block: int) -> Findings:
            region = source.blocks.region(block)
            original = workspace.read(source, region) if self._compared(region) else None
            return self._block(workspace, block, original)

        gpu = self._gpu(source)
        return run_overlapped(step, blocks, source.block_bytes * (1 if gpu else 2), gpu)

    def _compared(self, region: Region) -> list[Region]:
        """Return the parts of a region that the source has."""
        if self.given is None:
            return [region]
        shared = (overlap(region, given) for given in self.given)
        return [part for part in shared if all(shape_of(part))]

    def _gpu(self, block_reader: BlockReader) -> SelfTestedBackend | None:
        return gpu_for(block_reader) if self.decoded.streams else None

    def _block(self, workspace: Workspace, block: int, original: Array | None) -> Findings:
        findings, region = self.new_findings(), self.decoded.blocks.region(block)
        with os_errors(f"cannot read {self.decoded.label}"):
            sound = self._sound_objects(region, findings)
        if self.decoded.streams:
            findings.backends.add(workspace.backend_name)
        is_alike = original is None or self._compared(region) == [region]
        if original is not None and is_alike and self.bound and not self.is_pointwise:
            findings.samples += sample_of(original, region, self.decoded.blocks.shape)
        is_whole = not (findings.missing or findings.damaged)
        if is_whole and is_alike and isinstance(workspace, GpuWorkspace):
            stats = self._stats_on_gpu(workspace, region, original)
            if stats and not stats.faults:
                return replace(findings, stats=stats)
        original = None if original is None else to_host(original)
        for key, whole in sound.items():
            faults = findings.stats.faults
            for part in cut(whole, self.portion):
                try:
                    decoded = self.decoded.read(part)
                except UnreadableSourceError as error:
                    findings.damaged[key] = str(error.__cause__)
                    break
                if original is None:
                    continue
                for shared in self._compared(part):
                    ours, theirs = original[within(shared, region)], decoded[within(shared, part)]
                    add_to_stats(findings.stats, ours, theirs, self.keep, self.mask)
            findings.differing += [key] * (findings.stats.faults > faults)
        return findings

    def _stats_on_gpu(
        self, workspace: GpuWorkspace, region: Region, original: Array | None
    ) -> ErrorStats | None:
        """Decode and compare a whole block at once. Returns None if it does not decode."""

        def compare(ours: Array | None, theirs: Array) -> ErrorStats:
            stats = self.new_findings().stats
            if ours is not None:
                add_to_stats(stats, ours, theirs, self.keep, self.mask)
            return stats

        total = self.new_findings().stats
        try:
            for stats in workspace.inspect_decoded(self.decoded, region, original, compare):
                total.merge(stats)
        except UnreadableSourceError:
            return None
        return total

    def _sound_objects(self, region: Region, findings: Findings) -> dict[str, Region]:
        """Return the regions of the objects that are worth decoding, by key, and note the rest.

        One that was never written decodes as fill.
        """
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
        """Describe damage that Zarr would take for an object or a chunk that was never written."""
        if size == 0:
            return "it is empty"
        if self.shard_chunks is None or self.inventory is None:
            return None
        tail = self.inventory.folder.read(key, last=index_bytes(self.shard_chunks))
        return index_fault(tail or b"", self.shard_chunks, size)
