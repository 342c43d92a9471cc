"""The comparison of halos and pair counts as one of `verify`'s checks."""

from __future__ import annotations

import math
import numbers
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Self

from gpuzarr.cosmology.evidence import box_around, masses_of, particle_positions
from gpuzarr.cosmology.halos import sub_boxes
from gpuzarr.cosmology.halos.catalogue import FEWEST_MATCHED
from gpuzarr.cosmology.halos.comparison import Comparison
from gpuzarr.cosmology.halos.plot import draw_halos
from gpuzarr.cosmology.halos.space import Space
from gpuzarr.cosmology.halos.sub_boxes import Readers
from gpuzarr.cosmology.halos.verdict import TOLERANCE, HaloVerdict
from gpuzarr.cosmology.scales import lengths
from gpuzarr.errors import UsageError, import_extra
from gpuzarr.messages import Message, Remedy, Setting, must_be
from gpuzarr.pipelines.planning.quantities import Dimension, Quantity, has_unit, parse_quantity
from gpuzarr.pipelines.planning.units import UnknownScaleError, unit_name
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.verification.analysis import AnalysisResult
from gpuzarr.pipelines.verification.pair import Pair
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout

SUB_BOXES = 8

_SETTINGS = ("halo_tolerance", "halo_boxes", "softening")
# In mean spacings. Outside these, a length was surely given in the wrong units.
_LEAST_SOFTENING, _MOST_SOFTENING = 1e-6, 2.0


@dataclass
class HaloAnalysis:
    """An `Analysis` that compares friends-of-friends halos and pairs, for each type of particle."""

    tolerance: float = TOLERANCE
    most_boxes: int = SUB_BOXES
    softening: float | Quantity | None = None
    name = "a check of halos"
    uses_gpu = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        if not options["halos"]:
            if given := [name for name in _SETTINGS if options[name] is not None]:
                raise UsageError(
                    Message("{} is for the check of halos", Setting(given[0])),
                    Remedy("give {} too", Setting("halos", True)),
                )
            return None
        tolerance, boxes, softening = (options[name] for name in _SETTINGS)
        tolerance = TOLERANCE if tolerance is None else tolerance
        if not (isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < 1):
            raise UsageError(must_be("halo_tolerance", "a share below 1, such as 0.01", tolerance))
        boxes = SUB_BOXES if boxes is None else boxes
        if not (isinstance(boxes, numbers.Integral) and int(boxes) > 0):
            raise UsageError(must_be("halo_boxes", "a positive whole number", boxes))
        length = None if softening is None else _length(softening)
        import_extra("scipy.spatial", "halos", cls.name)
        return cls(float(tolerance), int(boxes), length)

    def subjects(self, source: Source) -> list[SourceArray]:
        subjects = particle_positions(source)
        if not subjects:
            raise UsageError(
                f"{source.name} has no particles to find halos in: that needs N x 3 Coordinates"
            )
        for array in subjects if self.softening and layout.box_of(source) else ():
            self._softening(source, array, lengths.mean_spacing(source, array))  # which may refuse
        return subjects

    def run(
        self, runner: Runner, source: Source, pairs: Mapping[str, Pair], subjects: Sequence[Pair]
    ) -> list[AnalysisResult]:
        results, said = [], set[str]()
        for pair in subjects:  # what holds for all types is said once
            result = self._result(runner, source, pairs, pair)
            results.append(
                result._replace(warnings=tuple(w for w in result.warnings if w not in said))
            )
            said.update(result.warnings)
        return results

    def _result(
        self, runner: Runner, source: Source, pairs: Mapping[str, Pair], pair: Pair
    ) -> AnalysisResult:
        array, box = pair.original or pair.stored, layout.box_of(source)
        space = Space(box or box_around(pair), is_periodic=box is not None)
        spacing = lengths.mean_spacing(source, array, space.box)
        softening = self._softening(source, array, spacing)
        group = posixpath.dirname(array.path)
        moving = (pairs.get(posixpath.join(group, name)) for name in layout.VELOCITY_NAMES)
        velocities = next((p for p in moving if p and p.stored.shape == array.shape), None)
        masses = masses_of(pair.stored, pairs)
        mass = lengths.table_mass(source, layout.particle_type(array.path))
        original, decoded = (
            Readers(of(pair), _with(of, velocities), _with(of, masses), mass or 1.0)
            for of in map(attrgetter, ("block_reader", "checker.decoded"))
        )
        assumed = lengths.USUAL_SOFTENING * spacing
        comparison = Comparison(original, decoded, space, spacing, softening or assumed)
        evidence = comparison.run(runner, array.path, self.tolerance, self.most_boxes)

        verdict = evidence.verdict
        warnings = list(_coverage_warnings(verdict, len(evidence.matched)))
        if softening is None:
            warnings.append(_assumed_softening(assumed))
        if box is None:
            warnings.append(
                f"there is no box size, so the linking length of /{array.path}, "
                f"{verdict.linking_length:.3g}, follows from the range of its positions"
            )
        if velocities is None:
            warnings.append(f"/{array.path} has no velocities, so no dispersions were compared")
        mass_unit = unit_name(source, Dimension.MASS, masses.original if masses else None)
        length_unit = unit_name(source, Dimension.LENGTH, array)
        units = length_unit, mass_unit if mass or masses else "particles"
        draw = partial(draw_halos, evidence, *units) if verdict.checks else None
        return AnalysisResult(verdict, tuple(warnings), draw, verdict.share_used)

    def _softening(self, source: Source, array: SourceArray, spacing: float) -> float | None:
        """The length that the user gave, or else the snapshot's own, or None."""
        length = self.softening
        try:
            if length is None:
                return lengths.softening_length(source, array)
            if isinstance(length, Quantity):
                length = lengths.in_units_of(source, array, length)
        except UnknownScaleError as error:
            if self.softening is None:
                return None
            raise UsageError(
                Message("{} cannot be converted, as {}", Setting("softening"), str(error)),
                Remedy("give a plain number, in the units of the positions"),
            ) from error
        if not _LEAST_SOFTENING <= length / spacing <= _MOST_SOFTENING:
            raise UsageError(
                f"a softening length of {length:g} does not suit a mean spacing of {spacing:g}",
                Remedy("give {} in the units of the positions", Setting("softening")),
            )
        return length


def _with(reader_of: Callable[[Pair], BlockReader], pair: Pair | None) -> BlockReader | None:
    return reader_of(pair) if pair else None


def _length(given: Any) -> float | Quantity:
    """Check the setting of the softening length: a number, or text with or without a unit."""
    if has_unit(given):
        if (quantity := parse_quantity(given)).dimension is Dimension.LENGTH:
            return quantity
    else:
        try:
            if 0 < float(given) < math.inf:
                return float(given)
        except (TypeError, ValueError):
            pass
    raise UsageError(must_be("softening", "a positive length, such as 0.01 or 5kpc/h", given))


def _assumed_softening(length: float) -> str:
    return Message(
        "no softening length is stated, so pairs were counted down to {:.3g}, which is "
        "1/{:g} of the mean spacing: if it is less, give {}",
        length,
        1 / lengths.USUAL_SOFTENING,
        Setting("softening", ...),
    )


def _coverage_warnings(verdict: HaloVerdict, matched: int) -> Iterator[str]:
    name, count, compared = f"/{verdict.path}", verdict.particles, verdict.compared_particles
    if count > sub_boxes.MOST_PARTICLES:
        note = (
            f"{name} has over {sub_boxes.MOST_PARTICLES:,} particles, so halos were compared in "
            f"{verdict.sub_boxes} sub-box{'es' * (verdict.sub_boxes > 1)}, whose edges cut them"
        )
        if compared < count:
            template = "{}. Those hold {:,} of its {:,} particles: {} sets their number"
            yield Message(template, note, compared, count, Setting("halo_boxes"))
        else:
            yield note
    if not verdict.checks:
        yield f"{name} has no halos and no close pairs, so their check shows nothing"
    elif not matched:
        yield f"{name} has no halo of {FEWEST_MATCHED} particles, so none was matched"
