"""Turns the bounds that have units, such as `1kpc/h`, into a number for each field."""

from __future__ import annotations

from dataclasses import replace

from gpuzarr.cosmology.scales.lengths import in_units_of
from gpuzarr.errors import UsageError
from gpuzarr.format.elements import is_float
from gpuzarr.messages import Remedy
from gpuzarr.pipelines.planning.conventions import exact_fields
from gpuzarr.pipelines.planning.plan import field_name
from gpuzarr.pipelines.planning.quantities import Dimension, Quantity
from gpuzarr.pipelines.planning.rules import Rules
from gpuzarr.pipelines.planning.units import UnknownScaleError, dimension_of, unit_name
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout


def with_units_converted(rules: Rules, source: Source) -> Rules:
    """Return the rules, with the value of each bound that has a unit in each field that gets it.

    Raises UsageError if a field measures something else, or the snapshot does not state enough.
    """
    if not any(rule.quantity for rule in rules.rules):
        return rules
    exact, converted = exact_fields(source), {}
    for array in source.arrays:
        name = field_name(source, array)
        rule = next((r for r in reversed(rules.rules) if r.has_bound and r.matches(name)), None)
        may_round = is_float(array.dtype) and array.path not in exact
        if rule and rule.quantity and (may_round or rules.bounds_by_name(name)):
            converted[name] = _converted(source, name, array, rule.quantity)
    return replace(rules, converted=converted)


def _converted(source: Source, name: str, array: SourceArray, quantity: Quantity) -> float:
    dimension = dimension_of(name, array)
    if dimension is not quantity.dimension:
        what = f"is a {dimension.value}" if dimension else "is not known to be one"
        raise UsageError(
            f"the bound {quantity.text} is a {quantity.dimension.value}, but {name} {what}",
            Remedy("narrow the pattern, or give a plain number in the field's own units"),
        )
    box = layout.box_of(source) if dimension is Dimension.LENGTH else None
    side = max(box.sides) if box else None
    remedy = "give a plain number, in the units of the file"
    remedy += f", in which the box's side is {side:g}" if side else ""
    try:
        bound = in_units_of(source, array, quantity)
    except UnknownScaleError as error:
        raise UsageError(
            f"the bound {quantity.text} on {name} cannot be converted, as {error}",
            Remedy(remedy),
        ) from error
    if side and bound >= side:
        unit = unit_name(source, dimension, array)
        raise UsageError(
            f"the bound {quantity.text} on {name} comes to {bound:g}, which is no less than the "
            "whole box" + f", as {source.name} states its lengths in {unit}" * bool(unit),
            Remedy(remedy),
        )
    return bound
