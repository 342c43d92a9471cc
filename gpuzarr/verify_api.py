"""The public function that checks a store, alone or against its source."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from gpuzarr.cosmology.halos.analysis import HaloAnalysis
from gpuzarr.cosmology.preset import rounding_warnings
from gpuzarr.cosmology.spectrum_analysis import PowerSpectrumAnalysis
from gpuzarr.errors import UsageError
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.particles.matching import sorted_as
from gpuzarr.pipelines.particles.unmatched import unmatched_types
from gpuzarr.pipelines.runtime.devices import decoding_headers, require_device
from gpuzarr.pipelines.runtime.inputs import Inputs
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.verification.analysis import Analysis
from gpuzarr.pipelines.verification.plot import check_plot, draw
from gpuzarr.pipelines.verification.verdict import Verdict
from gpuzarr.pipelines.verification.verify import Verification
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.snapshots.rereading import old_store_warnings
from gpuzarr.storage.locations import Location, StorageOptions, folder_at

ANALYSES: tuple[type[Analysis], ...] = (PowerSpectrumAnalysis, HaloAnalysis)
"""The further checks that `verify_store` can make, in the order in which they run."""


def verify_store(
    target: Any,
    source: Any = None,
    *,
    join: str | None = None,
    plot: Location | None = None,
    power_spectrum: bool = False,
    spectrum_tolerance: float | None = None,
    spectrum_mesh: int | None = None,
    halos: bool = False,
    halo_tolerance: float | None = None,
    halo_boxes: int | None = None,
    softening: float | str | None = None,
    scratch: Location | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    blocks: Sequence[str] | str | None = None,
    storage_options: StorageOptions = None,
    device: str | None = None,
    client: Any = None,
    workers: int | None = None,
    progress: bool = False,
) -> Verdict:
    """Decode every object of a store, which checks every checksum, and name those that fail.

    Nothing is raised for damage: look at `ok`, `problems`, `arrays` and `spectra` in the result.

    Args:
        target: A Zarr store, or HDF5 files with the filter. Anything unfinished is an error.
        source: Anything that `compress_store` takes. Every value is measured against it.
        join: The dimension along which to join several sources. By default, the store's own.
        plot: An image file for a slice of the source and of the store, the errors, and spectra.
        power_spectrum: Also compare P(k), for each type of particle and each density grid.
        spectrum_tolerance: The share by which P(k) may move. By default, 0.01.
        spectrum_mesh: The mesh's cells along a side, for particles. By default, there is a cell or
            more for each particle.
        halos: Also compare friends-of-friends halos and pair counts. `analyses` has the results.
        halo_tolerance: The share by which the median halo may change. By default, 0.01.
        halo_boxes: The most sub-boxes to compare. Each has about a million particles. By default,
            8.
        softening: The least separation of pairs, such as 0.01 or "5kpc/h". By default, the
            snapshot's softening length, or 1/40 of the mean spacing.
        scratch: If the store's particles are sorted, a folder in which the source's are sorted to
            match. By default, this machine's temporary folder.
        shape: The shape of a raw source.
        dtype: The type of a raw source's values.
        blocks: The blocks of a snapshot in Gadget's format 1. By default, those that were listed
            when the store was made.
        storage_options: As for `compress_store`.
        device: As for `compress_store`.
        client: As for `compress_store`.
        workers: As for `compress_store`.
        progress: As for `compress_store`.
    """
    options = dict(locals())  # the arguments, from which each analysis takes its own
    analyses = [analysis for kind in ANALYSES if (analysis := kind.from_options(options))]
    if source is None:
        given = {"a plot": plot, "a shape": shape, "a dtype": dtype, "a list of blocks": blocks}
        given |= {"a join": join}
        names = [a.name for a in analyses] + [n for n, value in given.items() if value is not None]
        if names:
            remedy = Remedy("give {}", Setting("source", ...))
            raise UsageError(f"{names[0]} needs a source to verify against", remedy)
    require_device(device, client)
    check = Verification(open_source(target, storage_options=storage_options, tolerate_faults=True))
    origin = matched = None
    if source is not None:
        open_one = partial(
            open_source,
            shape=shape,
            dtype=dtype,
            blocks=blocks,
            for_store=check.store,
            storage_options=storage_options,
        )
        inputs = Inputs(
            source, open_one, storage_options, next(iter(check.store.places), None), progress
        )
        origin = inputs.open_as_for(check.store, join)
        room = None if scratch is None else folder_at(scratch, "scratch space", storage_options)
        matched = sorted_as(origin, check.store, room)
        explain = partial(unmatched_types, check.store, matched.rows) if matched else None
        check.compare_with(matched.source if matched else origin, analyses, explain)
        check.warnings += old_store_warnings(origin)
        check.warnings += rounding_warnings(check.store) if origin.is_for_old_store else []
        if plot is not None:
            check_plot(plot, [*check.store.places, *origin.places])

    sources = [origin, check.store] if origin else [check.store]
    team = Workers(
        sources,
        client=client,
        count=workers,
        device=device,
        headers=decoding_headers(check.store),
        compares=origin is not None,
        has_other_gpu_work=any(analysis.uses_gpu for analysis in analyses),
        progress=progress,
    )
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(Runner(team, progress=progress))
        if matched:
            matched.check_space(runner, check.store.places)
            stack.enter_context(matched.sorted(runner, progress=progress))
        check.run(runner, with_histograms=plot is not None)
        check.warnings += team.warnings
        if plot is not None:
            check.warnings += draw(plot, check.pictures(), check.analysis_rows())
    return check.verdict()
