"""The public function that predicts, from samples, what `compress_store` would give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from gpuzarr.cosmology.rules import check_bounds, rules_for
from gpuzarr.errors import UsageError
from gpuzarr.format.settings import Keep, Limits
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.inspection.estimate import Estimate, estimate
from gpuzarr.pipelines.inspection.fitting import fit_size
from gpuzarr.pipelines.inspection.forecast import Forecast, forecast
from gpuzarr.pipelines.planning.named_lengths import Lengths
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.planning.rules import folded
from gpuzarr.pipelines.runtime.devices import require_device
from gpuzarr.pipelines.runtime.inputs import Inputs
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.views.request import Patterns, Slices, check_selection
from gpuzarr.storage.locations import Location, StorageOptions


def estimate_store(
    source: Any,
    *,
    abs_error: float | None = None,
    range_error: float | None = None,
    pointwise_error: float | None = None,
    lossless: bool = False,
    preset: str | None = None,
    target_ratio: float | None = None,
    max_size: int | str | None = None,
    fit: str | None = None,
    mode: str | None = None,
    keep: Keep = (),
    limits: Limits = None,
    fields: Mapping[str, Mapping[str, Any]] | None = None,
    recipe: Location | None = None,
    join: str | None = None,
    only: Patterns = None,
    drop: Patterns = None,
    slices: Slices = None,
    chunks: Lengths = None,
    shards: Lengths = None,
    zarr_format: int = 3,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    blocks: Sequence[str] | str | None = None,
    storage_options: StorageOptions = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Estimate | Forecast:
    """Predict a store's size from samples of its source, in this process, and write nothing.

    Given a bound, a preset, a recipe, fields or a size to fit, it returns a `Forecast` of that job:
    its `compressed_nbytes`, `ratio` and `seconds`. Given none, it returns an `Estimate`, whose
    `ladder` has the size at each of a series of bounds.

    Args:
        source: Anything that `compress_store` takes.
        abs_error: As for `compress_store`.
        range_error: As for `compress_store`.
        pointwise_error: As for `compress_store`.
        lossless: As for `compress_store`.
        preset: As for `compress_store`.
        target_ratio: As for `compress_store`.
        max_size: As for `compress_store`.
        fit: As for `compress_store`.
        mode: As for `compress_store`.
        keep: As for `compress_store`.
        limits: As for `compress_store`.
        fields: As for `compress_store`.
        recipe: As for `compress_store`.
        join: As for `compress_store`.
        only: As for `compress_store`.
        drop: As for `compress_store`.
        slices: As for `compress_store`.
        chunks: As for `compress_store`.
        shards: As for `compress_store`.
        zarr_format: As for `compress_store`.
        shape: As for `compress_store`.
        dtype: As for `compress_store`.
        blocks: As for `compress_store`.
        storage_options: As for `compress_store`.
        device: As for `compress_store`.
        workers: The number of workers to predict the time for. By default, one for each of this
            machine's cores, or one GPU.
        progress: As for `compress_store`.
    """
    rules, preset, goal = check_bounds(locals())
    device = folded(device)
    has_bound = abs_error or range_error or pointwise_error or lossless
    is_one_job = goal or preset or recipe is not None or fields or has_bound
    if workers is not None and not is_one_job:
        raise UsageError(
            Message("{} is for the time of one job", Setting("workers")),
            Remedy("give its bound, such as {}", Setting("range_error", 1e-4)),
        )
    selection = check_selection(only, drop, slices)
    require_device(device, None)
    open_one = partial(
        open_source, shape=shape, dtype=dtype, blocks=blocks, storage_options=storage_options
    )
    opened = Inputs(source, open_one, storage_options, progress=progress).open(join, selection)
    if not opened.arrays:
        raise UsageError(f"{opened.name} has no array, so there is nothing to estimate")
    if not is_one_job:
        others = {"mode": mode, "keep": keep, "limits": limits, "chunks": chunks, "shards": shards}
        return estimate(opened, others, device, zarr_format=zarr_format, progress=progress)
    rules = rules_for(opened, rules, preset)
    fitted = None
    if goal:
        fitted = fit_size(opened, rules, goal, zarr_format, device=device, progress=progress)
    plan = make_plan(opened, fitted.rules if fitted else rules, zarr_format)
    return forecast(plan, fitted, device=device, workers=workers, progress=progress)
