"""Measures decoded values against their originals, on the CPU or on the GPU that holds them.

It shares no arithmetic with the codec. The NumPy code here is the reference, which a GPU has to
match on a set of probes before it is trusted.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, is_on_gpu, to_host
from gpuzarr.backends.cuda.compare import HISTOGRAM_BINS as HISTOGRAM_BINS
from gpuzarr.backends.cuda.compare import Comparer, Measures, Rule, is_comparable
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend, self_tested_backend
from gpuzarr.format.elements import Element, element_of, is_float
from gpuzarr.pipelines.measures.comparison_probes import probes

_SLAB_VALUES = 1 << 16  # so that the temporaries stay in the cache


@dataclass
class ErrorStats:
    """Holds the counts and errors of the values that have been compared so far.

    Errors are summed in units of an absolute bound, so that no square overflows.
    """

    bound: float | None
    with_histogram: bool = False
    is_pointwise: bool = False
    floor: float = 0.0
    """The error that a pointwise bound allows to any value, however small."""
    counted: int = 0
    """Values that are not masked."""
    over_bound: int = 0
    masked: int = 0
    mask_changes: int = 0
    max_error: float = 0.0
    max_share: float = 0.0
    """The largest error as a share of its value, or of `Rule.least_size` if that is larger."""
    squares: float = 0.0
    least: float = math.inf
    most: float = -math.inf
    histogram: Any = field(default_factory=lambda: np.zeros(HISTOGRAM_BINS, np.int64))
    """The counts of the errors, from -bound to bound."""

    @property
    def faults(self) -> int:
        return self.over_bound + self.mask_changes

    @property
    def _unit(self) -> float:
        return 1.0 if self.is_pointwise else self.bound or 1.0

    @property
    def rmse(self) -> float:
        return math.sqrt(self.squares / max(self.counted, 1)) * self._unit

    @property
    def psnr(self) -> float | None:
        """The peak signal-to-noise ratio in dB, or None if there is no error or no range."""
        half_range = self.most / 2 - self.least / 2
        if not (0 < self.rmse < math.inf and half_range > 0):
            return None
        return 20 * (math.log10(half_range) + math.log10(2) - math.log10(self.rmse))

    def merge(self, other: ErrorStats | Measures, weight: int = 1) -> None:
        """Take in what another comparison found, `weight` times."""
        for name in ("counted", "over_bound", "masked", "mask_changes", "squares", "histogram"):
            setattr(self, name, getattr(self, name) + weight * getattr(other, name))
        self.max_error = max(self.max_error, other.max_error)
        self.max_share = max(self.max_share, other.max_share)
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)

    def add(self, original: Array, decoded: Array, keep: Sequence[float], weight: int = 1) -> None:
        """Compare two arrays of one shape. Each value counts `weight` times.

        If either is on a GPU they are compared there, on its current stream, with one wait. Types
        that the codec does not take, and other byte orders, are compared on the CPU.
        """
        original, decoded = (
            np.asarray(array) if isinstance(array, np.generic) else array
            for array in (original, decoded)
        )
        if original.shape != decoded.shape:
            raise ValueError(f"cannot compare shapes {original.shape} and {decoded.shape}")
        on_gpu = next(filter(is_on_gpu, (decoded, original)), None)
        if on_gpu is None or not is_comparable(original, decoded):
            self._add_on_cpu(to_host(original), to_host(decoded), keep, weight)
            return
        backend = self_tested_backend(int(on_gpu.device.id))
        comparer = tested_comparer(backend, element_of(decoded.dtype))
        rule = self._rule(keep)
        self.merge(comparer.measure(backend.place(original), backend.place(decoded), rule), weight)

    def _rule(self, keep: Sequence[float]) -> Rule:
        return Rule(self.bound, self.is_pointwise, self.with_histogram, keep, self.floor)

    def _add_on_cpu(
        self, original: Array, decoded: Array, keep: Sequence[float], weight: int
    ) -> None:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for ours, theirs in _slabs(original, decoded):
                if is_float(theirs.dtype):
                    ours, theirs = as_reals(ours).ravel(), as_reals(theirs).ravel()
                if theirs.dtype.kind == "f":
                    self._add_floats(ours, theirs, keep, weight)
                    continue
                wrong = _differs(ours, theirs)
                self.counted += weight * ours.size
                self.over_bound += weight * int(np.count_nonzero(wrong))
                if theirs.dtype.kind in "iu" and wrong.any():
                    self._add_errors(theirs[wrong].astype(float) - ours[wrong], weight)

    def _add_floats(self, ours: Array, theirs: Array, keep: Sequence[float], weight: int) -> None:
        was_masked, is_masked = mask_of(ours, keep), mask_of(theirs, keep)
        if (either := was_masked | is_masked).any():
            self.masked += weight * int(np.count_nonzero(was_masked))
            changed = either & _differs(ours, theirs) & (ours != theirs)
            self.mask_changes += weight * int(np.count_nonzero(changed))
            ours, theirs = ours[~either], theirs[~either]
        if not ours.size:
            return
        self.counted += weight * ours.size
        self.least = min(self.least, float(ours.min()))
        self.most = max(self.most, float(ours.max()))
        errors = np.subtract(theirs, ours, dtype=float)
        largest = self._add_errors(errors, weight)
        if self.bound is None:
            self.over_bound += weight * int(np.count_nonzero(_differs(ours, theirs)))
            return
        if self.is_pointwise:
            sizes = np.abs(ours, dtype=float)
            shares = np.where(errors == 0, 0, errors / sizes)
            judged = _is_over(ours, theirs, errors, self.floor) if self.floor else ...
            over = _count_over_share(ours[judged], theirs[judged], shares[judged], self.bound)
            self.over_bound += weight * over
            if self.floor:
                shares = errors / np.maximum(sizes, self._rule(keep).least_size)
            errors = shares
            self.max_share = max(self.max_share, float(np.abs(shares).max()))
        elif largest >= self.bound:
            self.over_bound += weight * int(_is_over(ours, theirs, errors, self.bound).sum())
        if self.with_histogram:
            bins = np.clip((errors / self.bound + 1) * (HISTOGRAM_BINS / 2), 0, HISTOGRAM_BINS - 1)
            counts = np.bincount(bins.astype(int), minlength=HISTOGRAM_BINS)
            self.histogram = self.histogram + weight * counts

    def _add_errors(self, errors: Array, weight: int) -> float:
        largest = max(float(errors.max()), -float(errors.min()))
        self.max_error = max(self.max_error, largest)
        scaled = errors / self._unit
        self.squares += weight * float(np.einsum("i,i", scaled, scaled))
        return largest


def tested_comparer(backend: SelfTestedBackend, element: Element) -> Comparer:
    """Return a GPU's comparer once it has matched the CPU on this type, or raise DeviceError."""
    backend.require(("compare", element.name), lambda: find_fault(backend.comparer, element))
    return backend.comparer


def find_fault(comparer: Comparer, element: Element) -> str | None:
    """Say what a GPU gets wrong when it compares arrays of this type, if anything."""
    gpu = comparer.gpu
    for name, original, decoded, rule in probes(element):
        expected = ErrorStats(rule.bound, rule.with_histogram, rule.is_pointwise, rule.floor)
        expected.add(original[..., :-1], decoded[..., :-1], rule.keep)
        with gpu.current():
            views = gpu.upload(original)[..., :-1], gpu.upload(decoded)[..., :-1]
        for measure, found in comparer.measure(*views, rule)._asdict().items():
            right = getattr(expected, measure)
            is_near = measure == "squares" and math.isclose(found, right, rel_tol=1e-9)
            if not (is_near or np.array_equal(found, right)):
                return f"it finds another {measure} than the CPU in {name} ({element.name})"
    return None


def as_reals(values: Array) -> Array:
    """Return floats that NumPy can add. The parts of complex numbers make a last axis."""
    if values.dtype.kind == "c":
        return np.stack([values.real, values.imag], axis=-1)
    return values if values.dtype.kind == "f" else values.astype(np.float32)


def mask_of(values: Array, keep: Sequence[float]) -> Array:
    """Return whether each value is NaN, infinite, or one of those in `keep`."""
    masked = ~np.isfinite(values)
    with np.errstate(over="ignore"):
        for value in np.array(keep, float).astype(values.dtype):
            masked |= values == value
    return masked


def _slabs(original: Array, decoded: Array) -> Iterator[tuple[Array, Array]]:
    """Yield matching flat parts of both arrays, in the decoded type and native byte order."""
    if original.size <= _SLAB_VALUES:
        dtype = decoded.dtype if decoded.dtype.hasobject else decoded.dtype.newbyteorder("=")
        yield original.astype(dtype, copy=False).ravel(), decoded.astype(dtype, copy=False).ravel()
        return
    rows = _SLAB_VALUES * len(original) // original.size
    for row in range(0, len(original), rows or 1):
        index = slice(row, row + rows) if rows else row
        yield from _slabs(original[index], decoded[index])


def _differs(ours: Array, theirs: Array) -> Array:
    if ours.dtype.hasobject:
        return ours != theirs
    bits = f"{'u' if ours.itemsize in (1, 2, 4, 8) else 'V'}{ours.itemsize}"
    return ours.view(bits) != theirs.view(bits)


def _is_over(ours: Array, theirs: Array, errors: Array, bound: float) -> Array:
    """Count the errors over an absolute bound, in exact arithmetic.

    An error that was rounded to the bound is judged by what the rounding lost.
    """
    edge = np.abs(errors) == bound
    a, b, rounded = theirs[edge].astype(float), -ours[edge].astype(float), errors[edge]
    share = rounded - a
    lost = (a - (rounded - share)) + (b - share)
    over = np.abs(errors) > bound
    over[edge] = (lost != 0) & (np.signbit(lost) == np.signbit(rounded))
    return over


def _count_over_share(ours: Array, theirs: Array, shares: Array, bound: float) -> int:
    """Count the errors over a pointwise bound, and the changed signs.

    Shares within rounding of the bound are judged as fractions.
    """
    edge = np.abs(np.abs(shares) / bound - 1) < 2.0**-48
    wrong = (np.abs(shares) > bound) & ~edge | (np.signbit(ours) != np.signbit(theirs))
    pairs = zip(
        *(map(Fraction, values[edge & ~wrong].tolist()) for values in (ours, theirs)), strict=True
    )
    return int(np.count_nonzero(wrong)) + sum(
        abs(a - b) > Fraction(bound) * abs(a) for a, b in pairs
    )
