"""Reports on an append. Sizes and ratios are those of the whole store, as it is afterwards."""

from __future__ import annotations

import math
from dataclasses import replace

from gpuzarr.codecs.configuration import codec_settings
from gpuzarr.pipelines.appending.growth import Growth
from gpuzarr.pipelines.appending.presence import Presence
from gpuzarr.pipelines.planning.layout import Layout
from gpuzarr.pipelines.planning.plan import ArrayPlan
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.writing.report import Appended, Report, planned_array
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.joining.join import Joined
from gpuzarr.sources.zarr.metadata import StoredArray


def summary(
    runner: Runner,
    store: Source,
    joined: Joined,
    length: int,
    presence: Presence,
    growths: list[Growth],
    status: str,
) -> Report:
    """Return the report of an append to a store that had that length."""
    stored = [own for own in store.arrays if isinstance(own, StoredArray)]
    grown = {growth.stored.path: growth for growth in growths}
    plans = [grown[own.path].plan if own.path in grown else _as_stored(own) for own in stored]
    arrays, nbytes = list(map(planned_array, plans)), 0
    if status != "planned":
        listed = [(own, plan.layout.objects) for own, plan in zip(stored, plans, strict=True)]
        surveys = survey_arrays(runner, store, listed, strict=False)
        arrays = [
            replace(
                report,
                objects=survey.occupied.count,
                objects_written=grown[report.path].written_objects if report.path in grown else 0,
                compressed_nbytes=survey.nbytes,
            )
            for report, survey in zip(arrays, surveys, strict=True)
        ]
        nbytes = store.metadata_bytes + sum(survey.nbytes for survey in surveys)
    added = sum(
        (math.prod(g.plan.layout.shape) - math.prod(g.stored.shape)) * g.stored.dtype.itemsize
        for g in growths
    )
    steps = int(presence.is_new.sum())
    return Report(
        source=joined.source.name,
        target=store.name,
        status=status,
        format=f"zarr {stored[0].zarr_format}",
        arrays=tuple(arrays),
        warnings=tuple(presence.warnings),
        not_carried=tuple(joined.source.not_carried),
        compressed_nbytes=nbytes,
        appended=Appended(joined.dimension, steps, length + steps, added, tuple(presence.skipped)),
    )


def _as_stored(own: StoredArray) -> ArrayPlan:
    chunks = own.chunks or own.shape
    layout = Layout(own.shape, chunks, own.shards, own.shards or chunks)
    is_ours = any(step.name == "gpuzarr" for step in own.steps)
    settings = codec_settings(own.codec_settings) if is_ours else None
    return ArrayPlan(
        own, layout, own.dtype, settings, None, own.fill_value, {}, rule="as in the store"
    )
