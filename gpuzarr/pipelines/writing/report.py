"""Reports what a job did, or what it would do."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from gpuzarr import text
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.planning.size_goal import Fit
from gpuzarr.pipelines.writing.state import ArrayState
from gpuzarr.profiling.profile import Profile
from gpuzarr.sources.views.scaling import unscaled_nbytes


@dataclass(frozen=True)
class ArrayReport:
    """How one array was stored, or would be: its layout, its bound and its size."""

    path: str
    """The array's path in the store. It is empty if the source is one array."""
    shape: tuple[int, ...]
    """The array's length along each axis."""
    dtype: str
    """The name of the type of its values."""
    chunks: tuple[int, ...]
    """The shape of a chunk, which is what a reader decodes at once."""
    shards: tuple[int, ...] | None
    """The shape of a shard, which is one stored object, or None if there are no shards."""
    abs_error: float | None
    """The absolute bound. Beside a `pointwise_error`, it is that bound's floor. It is None if the
    bound is of another kind, or is a share of a range that is yet to be measured."""
    range_error: float | None
    """The bound as a share of the array's range, if it was given in that way."""
    pointwise_error: float | None
    """The bound as a share of each value, if it is of that kind."""
    mode: str | None
    """The codec's mode, or None if zstd stores the array."""
    exact_because: str | None
    """Why no bound applies, such as "coordinate" or "integers"."""
    keep: tuple[float, ...]
    """The values that come back exactly, such as a fill value."""
    nbytes: int
    """The size of the array's values in memory. Of a plotfile's fine level, only grids count."""
    objects: int
    """The number of shards, or of chunks if there are no shards. A plan also counts those that a
    sparse source will leave out."""
    objects_written: int = 0
    """How many of the objects this run wrote."""
    compressed_nbytes: int = 0
    """The size of the array's objects. It is 0 in a plan."""
    rule: str = ""
    """What decided its bound, such as "general bound", "field: T*" or "preset: position"."""
    scale_factor: float | None = field(default=None, kw_only=True)
    """In a portable store, what the integers that stand for its floats are multiplied by."""
    plain_because: str | None = field(default=None, kw_only=True)
    """In a portable store, why the array is stored with plain zstd and not as scaled integers."""
    lattice: int | None = None
    """The side of the particles' lattice, if their IDs number one. Each chunk is then a slab of
    that lattice."""

    @property
    def ratio(self) -> float | None:
        """`nbytes` over `compressed_nbytes`, or None if nothing is stored."""
        return self.nbytes / self.compressed_nbytes if self.compressed_nbytes else None

    @property
    def _bound_text(self) -> str:
        if self.abs_error or self.pointwise_error:
            return text.bound_text(self.abs_error, self.pointwise_error)
        if self.range_error:
            return f"{self.range_error:g} of the range"
        return f"exact ({self.exact_because})" if self.exact_because else "exact"


@dataclass(frozen=True)
class Appended:
    """What an append has added to a store, or would add."""

    dimension: str
    """The name of the dimension that grows."""
    steps: int
    """How many steps were added along it."""
    length: int
    """The dimension's length, with those steps."""
    nbytes: int
    """The size of the added values in memory."""
    skipped: tuple[str, ...]
    """The sources that the store held already."""

    def _text(self, status: str) -> str:
        steps = f"{text.counted(self.steps, 'step')} of {self.dimension}, for {self.length} in all"
        skipped = f"; skipped {text.counted(len(self.skipped), 'source')} that the store had"
        if status == "already appended":
            return "already appended: the store has these steps, and nothing was written"
        steps += skipped * bool(self.skipped)
        return (
            f"planned: {steps}; nothing was written" if status == "planned" else f"{status} {steps}"
        )


@dataclass(frozen=True)
class Report(text.Tabular):
    """The result of `compress_store` or `decompress_store`. `str(report)` is a summary."""

    source: str
    """The source's path or URL, or a description of it."""
    target: str
    """The target's path or URL."""
    status: str
    """One of "written", "resumed", "already finished", or "planned" for a dry run. After an
    append, "appended" or "already appended"."""
    format: str
    """The target's format, such as "zarr 3"."""
    arrays: tuple[ArrayReport, ...]
    """A report for each array."""
    warnings: tuple[str, ...]
    """Anything that the user should know, such as a bound that looks too loose."""
    not_carried: tuple[str, ...]
    """What the source has and the target does not, each with its reason."""
    compressed_nbytes: int = 0
    """The size of the whole store, metadata included."""
    seconds: float = 0.0
    """The time from the first read to the last write, without the cluster's start."""
    backends: tuple[str, ...] = ()
    """The back ends that did the work, such as "cpu (avx2)"."""
    profile: Profile | None = None
    """Where the time went, if the job was given a `profile`."""
    source_nbytes_on_disk: int | None = None
    """The size of the source's files. It is None for values in memory, and in the plan of a Zarr
    source."""
    fit: Fit | None = None
    """The bound that was chosen, if the job was to fit a size."""
    order: str | None = None
    """What the particles are sorted by: "ids" or "cells". It is None if they are not sorted."""
    scratch_nbytes: int = 0
    """The most scratch space that sorting the particles takes."""

    appended: Appended | None = field(default=None, kw_only=True)
    """What an append added. The arrays and sizes are then those of the whole store."""
    files: tuple[str, ...] = ()
    """The files that were written, if the target is a snapshot in Gadget's or Tipsy's format."""

    @property
    def nbytes(self) -> int:
        """The size of all arrays' values in memory."""
        return sum(array.nbytes for array in self.arrays)

    @property
    def ratio(self) -> float | None:
        """`nbytes` over `compressed_nbytes`, or None in a plan."""
        return self.nbytes / self.compressed_nbytes if self.compressed_nbytes else None

    @property
    def ratio_on_disk(self) -> float | None:
        """The source's size on disk over the store's. Under 1, the store is the larger."""
        before, after = self.source_nbytes_on_disk, self.compressed_nbytes
        return before / after if before and after else None

    @property
    def abs_error(self) -> float | None:
        """The largest absolute bound of any array, if one has such a bound."""
        bounds = (array.abs_error for array in self.arrays if not array.pointwise_error)
        return max(filter(None, bounds), default=None)

    @property
    def gb_per_second(self) -> float:
        """The speed of this run, counting only the values that it has written."""
        shares = (a.nbytes * a.objects_written / a.objects for a in self.arrays if a.objects)
        nbytes = self.appended.nbytes if self.appended else sum(shares)
        return nbytes / self.seconds / 1e9 if self.seconds else 0.0

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and properties as JSON values, as `--json` prints them."""
        return dict(text.json_of(self))

    def __str__(self) -> str:
        is_plan = self.status == "planned"
        only = next((array for array in self.arrays[:1] if not array.path), None)
        size = "" if is_plan else f", {text.size_text(self.compressed_nbytes)}"
        what = f"{only.dtype} {only.shape}" if only else text.counted(len(self.arrays), "array")
        rows = [
            (
                "source",
                f"{self.source}, {what}, {self._source_size_text}"
                if not self.appended
                else self.source,
            ),
            ("target", f"{self.target}, {self.format}{size}"),
            ("status", self._status_text),
        ]
        if self.files:
            names = [file.rpartition("/")[2] for file in self.files]
            rows.append(
                ("files", ", ".join([*names[:2], "...", names[-1]] if names[4:] else names))
            )
        if only and self._has_layout:
            shards = f", shards {only.shards}" if only.shards else ""
            rows.append(("layout", f"chunks {only.chunks}{shards}"))
        if only and self._has_bounds:
            rows.append(("bound", only._bound_text))
        if self.order:
            rows.append(("order", self._order_text))
        if only and is_plan:
            rows.append(("rule", only.rule))
        if not is_plan and self._has_layout and self.arrays:
            rows.append(("ratio", self._ratio_text))
        if self.fit:
            rows.append(("fit", str(self.fit)))
        if self.gb_per_second:
            rows.append(("speed", f"{self.gb_per_second:.3g} GB/s ({self.seconds:.2f} s)"))
        if self.backends:
            rows.append(("back end", ", ".join(self.backends)))
        rows += self._portable_rows + self._filter_rows
        rows += text.listed("warning", self.warnings) + text.listed("not carried", self.not_carried)
        has_table = self.arrays and not only and self._has_layout
        parts = [has_table and self._table, text.facts(rows), self.profile]
        return "\n\n".join(map(str, filter(None, parts)))

    @property
    def _order_text(self) -> str:
        sides = {a.path.partition("/")[0]: a.lattice for a in self.arrays if a.lattice}
        lattices = "".join(f", {group} as a lattice of {n}^3" for group, n in sides.items())
        return (
            f"{self.order}{lattices}; up to {text.size_text(self.scratch_nbytes)} of scratch space"
        )

    @property
    def _portable_rows(self) -> list[tuple[str, str]]:
        """Name the arrays of a portable store that are scaled, and those that are not."""
        names: dict[str | None, list[str]] = {}
        for array in self.arrays:
            if array.scale_factor or array.plain_because:
                names.setdefault(array.plain_because, []).append(array.path or "the array")
        how = "integers to multiply by their scale_factor, as xarray does"
        scaled = [f"{', '.join(names.pop(None))}: {how}"] if None in names else []
        plain = [f"{', '.join(paths)}: {reason}" for reason, paths in names.items()]
        return [*text.listed("scaled", scaled), *text.listed("plain zstd", plain)]

    @property
    def _filter_rows(self) -> list[tuple[str, str]]:
        """How to read a file that has gpuzarr's HDF5 filter. pynbody hides the lack of it."""
        if self.format not in ("hdf5", "netcdf") or not self._has_bounds:
            return []
        how = "`import gpuzarr.hdf5`, or `export HDF5_PLUGIN_PATH=$(gpuzarr doctor --plugin-path)`"
        risk = "; without that, pynbody shows zeros and gives no error" * (self.format == "hdf5")
        return [("to read", f"first {how}{risk}")]

    @property
    def _source_size_text(self) -> str:
        size, on_disk = text.size_text(self.nbytes), self.source_nbytes_on_disk
        return f"{size} ({text.size_text(on_disk)} on disk)" if on_disk else size

    @property
    def _is_zarr(self) -> bool:
        return self.format.startswith("zarr")

    @property
    def _has_layout(self) -> bool:
        """Whether it has chunks and a ratio to show, which a file of plain values has not."""
        return self._is_zarr or self._has_bounds

    @property
    def _has_bounds(self) -> bool:
        """Whether bounds are shown. A plain copy of lossy values is not to be called exact."""
        return any(array.mode for array in self.arrays)

    @property
    def _ratio_text(self) -> str:
        """The ratio, also without metadata if that shows: `info` and `estimate` count none."""
        objects = sum(array.compressed_nbytes for array in self.arrays)
        ratios = f"{self.ratio:.2f}"
        if 0 < objects < 0.95 * self.compressed_nbytes:
            ratios += f", or {self.nbytes / objects:.2f} without the metadata"
        if self.ratio_on_disk and f"{self.ratio_on_disk:.2f}" != f"{self.ratio:.2f}":
            ratios += f"; {self.ratio_on_disk:.2f} against the source on disk"
        return ratios

    @property
    def _status_text(self) -> str:
        if self.appended:
            return self.appended._text(self.status)
        total = sum(array.objects for array in self.arrays)
        written = sum(array.objects_written for array in self.arrays)
        unit = "object" if self._is_zarr else "chunk"
        return {
            "planned": f"planned: up to {text.counted(total, unit)}; nothing was written",
            "written": "written" + f" in {total} objects" * (self._is_zarr and total > 1),
            "resumed": f"resumed: {total - written} of {total} {unit}s were there",
            "already finished": "already finished; nothing was written",
        }[self.status]

    @property
    def _table(self) -> str:
        rows = (
            (
                array.path,
                array.dtype,
                *map(text.shape_text, (array.shape, array.chunks, array.shards)),
                array._bound_text if self._has_bounds else "-",
                array.rule if self._has_bounds else "-",
                text.size_text(array.nbytes),
                text.ratio_text(array.ratio),
            )
            for array in self.arrays
        )
        heads = ("array", "type", "shape", "chunks", "shards", "bound", "rule", "size", "ratio")
        spare = ["shards", "chunks", "type", "shape", "size"]
        spare.insert(len(spare) if self.status == "planned" else 0, "rule")
        return text.table(heads, rows, spare=spare)


def planned(plan: Plan, target: str) -> Report:
    """Return the report of a plan that has not been carried out."""
    return Report(
        source=plan.source.name,
        target=target,
        status="planned",
        format=f"zarr {plan.zarr_format}",
        arrays=tuple(map(planned_array, plan.arrays)),
        warnings=tuple(plan.warnings),
        not_carried=tuple(plan.not_carried),
    )


def written_whole(plan: Plan, target: str, file_format: str) -> Report:
    """Return the report of a plan whose arrays were each written to a file in one piece."""
    report = planned(plan, target)
    arrays = tuple(
        replace(a, chunks=a.shape, shards=None, objects=1, objects_written=1) for a in report.arrays
    )
    return replace(report, status="written", format=file_format, arrays=arrays)


def planned_array(array: ArrayPlan) -> ArrayReport:
    """Return the report of an array that has not been written."""
    settings = array.settings
    return ArrayReport(
        path=array.path,
        shape=array.layout.shape,
        dtype=text.type_text(array.dtype),
        chunks=array.layout.chunks,
        shards=array.layout.shards,
        abs_error=settings.abs_error if settings else None,
        range_error=settings.range_error if settings else None,
        pointwise_error=settings.pointwise_error if settings else None,
        mode=settings.mode if settings else None,
        exact_because=array.exact_because,
        keep=settings.keep if settings else (),
        nbytes=unscaled_nbytes(array.source) if array.shuffling else array.source.data_nbytes,
        objects=array.layout.objects.count,
        rule=array.rule,
        scale_factor=array.attributes["scale_factor"] if array.shuffling else None,
        plain_because=array.plain_because,
        lattice=array.lattice,
    )


def finished_array(state: ArrayState) -> ArrayReport:
    """Return the report of a written array, with its measured bound and its stored size."""
    settled = planned_array(state.settled)
    return replace(
        settled,
        range_error=planned_array(state.plan).range_error if settled.abs_error else None,
        objects=state.found_objects + state.written_objects,
        objects_written=state.written_objects,
        compressed_nbytes=state.nbytes,
    )
