"""Notices when a few far values have set a range, so that its bound flattens all the others."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.measures.comparison import as_reals, mask_of
from gpuzarr.pipelines.measures.masks import Interval, Mask

_SAMPLE_VALUES = 4096
_BULK_SHARE = 0.9
# The bulk is flattened if it spans about eight steps of the grid or fewer. Far values are to blame
# for that, and not just a loose bound, if the range is many times as wide as the bulk.
_FLAT_BOUNDS = 16
_WIDER_RANGE = 20
_USUAL_FILL_VALUES = (999.0, 9999.0, 99999.0, 999999.0, 9.96921e36, 3.4028235e38)


def sample_of(values: Array, region: Region, shape: Shape) -> list[Array]:
    """Return those values of a region that lie on a coarse lattice over the whole array.

    The lattice depends on the array's shape alone, so the samples of all regions add up to the
    same few thousand values, however the array is cut and whichever device holds it.
    """
    axes = zip(region, _lattice_steps(shape), strict=True)
    index = tuple(slice((step // 2 - axis.start) % step, None, step) for axis, step in axes)
    taken = values[(*index, ...)]
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return [as_reals(to_host(taken)).astype(float).ravel()] if taken.size else []


def _lattice_steps(shape: Shape) -> list[int]:
    """Return the lattice's step along each axis.

    Short axes come first, and leave the points that they cannot use to the longer ones.
    """
    steps, room = [1] * len(shape), float(_SAMPLE_VALUES)
    for done, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        length = max(shape[axis], 1)
        steps[axis] = math.ceil(length / max(round(room ** (1 / (len(shape) - done))), 1))
        room /= math.ceil(length / steps[axis])
    return steps


def outlier_warnings(
    name: str,
    samples: Sequence[Array],
    extremes: Interval | None,
    bound: float | None,
    keep: Sequence[float],
    mask: Mask,
) -> Iterator[str]:
    """Yield a warning if values far from the bulk of an array stretch its range and its bound.

    The bulk is the narrowest span that holds nine in ten of the distinct values. So an undeclared
    fill value counts once, however many cells hold it, and so do the zeros of a sparse field.
    """
    if not (samples and extremes and bound):
        return
    sample = np.concatenate(samples)
    values = np.unique(sample[~(mask_of(sample, (*keep, *mask.fills)) | mask.is_invalid(sample))])
    if values.size < 2:
        return
    count = max(int(_BULK_SHARE * values.size), 2)
    first = int(np.argmin(values[count - 1 :] / 2 - values[: values.size - count + 1] / 2))
    low, high = float(values[first]), float(values[first + count - 1])
    least, most = extremes
    if high - low <= _FLAT_BOUNDS * bound and most - least >= _WIDER_RANGE * (high - low):
        yield Message(
            "{}: {}",
            f"outliers stretch the range of {name} to [{least:.6g}, {most:.6g}], so the bound "
            f"{bound:.3g} flattens most values, which lie in [{low:.6g}, {high:.6g}]",
            Remedy(
                "give any fill value that is not declared as {}, or give a smaller {} or a {}",
                *map(Setting, ("keep", "abs_error", "pointwise_error")),
            ),
        )


def fill_warnings(name: str, extremes: Interval | None) -> Iterator[str]:
    """Yield a warning for each end of a range that looks like an undeclared fill value."""
    for value in dict.fromkeys(extremes or ()):
        if _looks_like_fill(abs(value)):
            yield Message(
                "the range of {} reaches {:.9g}, which looks like a fill value; "
                "if it is one, the bound is too loose: run again with {}",
                name,
                value,
                Setting("keep", float(value)),
            )


def _looks_like_fill(size: float) -> bool:
    """Return whether a size is that of a usual fill value, or is huge with at most two digits."""
    candidates = (*_USUAL_FILL_VALUES, float(f"{size:.1e}")) if size > 1e9 else _USUAL_FILL_VALUES
    return any(math.isclose(size, candidate, rel_tol=1e-6) for candidate in candidates)
