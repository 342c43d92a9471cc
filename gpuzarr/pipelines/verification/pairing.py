"""Pairs each array of a store with its source's, and chooses the blocks that are compared."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from gpuzarr.format.elements import element_of, is_float
from gpuzarr.format.rounding import round_nearest
from gpuzarr.format.settings import Settings
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.pipelines.measures.masks import mask_for_array
from gpuzarr.pipelines.planning.conventions import missing_values
from gpuzarr.pipelines.planning.layout import plan_layout, portion
from gpuzarr.pipelines.planning.plan import field_name
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.verification.hdf5_files import (
    ChunkChecker,
    datasets_in,
)
from gpuzarr.pipelines.verification.pair import Pair
from gpuzarr.pipelines.verification.recorded_bounds import Rounded, rounded_from
from gpuzarr.pipelines.verification.tasks import Checker
from gpuzarr.sources.core.characters import joined_strings
from gpuzarr.sources.core.columns import stored_dtype
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.views.scaling import float_type, is_scaled, scaled_like
from gpuzarr.sources.views.unpacking import is_packed, packing_of, unpacked
from gpuzarr.sources.zarr.metadata import StoredArray


def match_arrays(
    origin: Source, store: Source, problems: list[str]
) -> tuple[dict[str, SourceArray], dict[str, Rounded]]:
    """Return the source's arrays that can be compared, by path, and add to `problems` the rest.

    The second result has those that a portable store holds within a bound, and not exactly.
    """
    is_portable, rounded = any(map(is_scaled, store.arrays)), {}
    stored, originals = {array.path: array for array in store.arrays}, {}
    strings = joined_strings(origin)
    for array in origin.arrays:
        if array.path in strings and getattr(stored.get(array.path), "shape", None) != array.shape:
            array = strings[array.path]  # 0.1.0 and plain copies keep the characters apart
        twin = stored.pop(array.path, None)
        is_copy = twin and is_scaled(twin) and is_scaled(array)
        if is_packed(array) and twin and not is_copy and (floats := float_type(twin)) is not None:
            array = unpacked(array, packing_of(origin, array, floats))
        unscaled = array
        array = scaled_like(array, twin) if twin else array
        dtype = stored_dtype(array.dtype)
        if dtype is None:
            origin.leave_out(f"the array {array.path}", f"Zarr has no type like {array.dtype}")
            continue
        if twin is None:
            problems.append(f"the source's array /{array.path} is not in the store")
        elif (twin.shape, stored_dtype(twin.dtype)) != (array.shape, dtype):
            problems.append(
                f"/{array.path} is {twin.dtype} {twin.shape}, "
                f"but in the source {array.dtype} {array.shape}"
            )
        else:
            originals[array.path] = array
            if is_portable and (found := rounded_from(unscaled, twin)):
                rounded[array.path] = found
    problems += [
        f"the source's group /{p} is not in the store"
        for p in origin.groups
        if p not in store.groups
    ]
    return originals, rounded


def make_pair(
    store: Source,
    stored: SourceArray,
    origin: Source | None,
    original: SourceArray | None,
    with_histogram: bool,
    bounds: Mapping[str, float] | None = None,
) -> Pair:
    """Return what it takes to decode an array of a store, and to compare it with an original.

    `bounds` take the place of the codec's, which a portable store lacks.
    """
    of_zarr = stored if isinstance(stored, StoredArray) else None
    shards = of_zarr.shards if of_zarr else None
    layout = plan_layout(original or stored, stored.chunks, shards, sharded=False)
    decoded = block_reader = BlockReader.of(store.label(stored.path), stored, layout.blocks)
    mask = mask_for_array(original or stored)
    keep = [*stored.codec_settings.get("keep", ()), *missing_values(stored), *mask.fills]
    if origin and original:
        block_reader = BlockReader.of(origin.label(original.path), original, layout.blocks)
        keep += missing_values(original)
    settings = (bounds or stored.codec_settings) if is_float(stored.dtype) else {}
    if is_float(stored.dtype) and not (of_zarr and of_zarr.zarr_format == 2):
        keep += Settings().with_fill_value(stored.fill_value).keep
    if is_float(stored.dtype):
        keep = [round_nearest(value, element_of(stored.dtype).stored) for value in keep]
    make: Callable[..., Checker] = (
        Checker if of_zarr else partial(ChunkChecker, datasets=datasets_in(stored))
    )
    checker = make(
        stored.path,
        decoded,
        portion(stored, layout.chunks, layout.shards or layout.block),
        of_zarr.inventory if of_zarr else None,
        of_zarr.shard_chunks if of_zarr else None,
        settings.get("pointwise_error") or settings.get("abs_error"),
        tuple(set(keep)),
        with_histogram,
        "pointwise_error" in settings,
        mask=mask,
        given=original.given if original else None,
        floor=settings.get("abs_error", 0.0) if "pointwise_error" in settings else 0.0,
    )
    return Pair(stored, original, checker, checker.new_findings(), block_reader)


def choose_blocks(runner: Runner, store: Source, origin: Source | None, pairs: list[Pair]) -> None:
    """Give each pair the blocks that either side has, or that the store should have."""
    arrays = [(pair.stored, pair.block_reader.blocks) for pair in pairs]
    for pair, survey in zip(pairs, survey_arrays(runner, store, arrays, strict=False), strict=True):
        pair.blocks, inventory = survey.occupied, pair.stored.inventory
        if inventory and survey.required_found < inventory.required.count:
            pair.blocks |= _blocks_with(
                inventory.required, inventory.pieces, pair.block_reader.blocks
            )
    compared = [(pair, pair.original) for pair in pairs if pair.original]
    if origin is None:
        return
    arrays_of_origin = [(original, pair.block_reader.blocks) for pair, original in compared]
    surveys = survey_arrays(runner, origin, arrays_of_origin, strict=True)
    for (pair, original), survey in zip(compared, surveys, strict=True):
        pair.blocks |= survey.occupied
        strays = survey.not_carried(field_name(origin, original))
        origin.not_carried += strays
        origin.not_held += strays
        pair.block_reader = BlockReader.of(
            pair.block_reader.label, original, pair.block_reader.blocks, survey.stored
        )


def _blocks_with(numbers: RangeSet, pieces: RegularGrid, blocks: RegularGrid) -> RangeSet:
    if numbers.count >= pieces.count:
        return RangeSet.span(0, blocks.count)
    return RangeSet.of(b for n in numbers for b in blocks.overlapping(pieces.region(n)))
