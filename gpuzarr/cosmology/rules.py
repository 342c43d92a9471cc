"""Checks how a job is to be bounded, and applies its preset and units once its source is open."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuzarr.cosmology.compact_preset import compact_bounds
from gpuzarr.cosmology.preset import cosmology_bounds
from gpuzarr.cosmology.scales.bounds import with_units_converted
from gpuzarr.errors import UsageError
from gpuzarr.format.settings import BOUNDS
from gpuzarr.messages import Message, Remedy, Setting, must_be
from gpuzarr.pipelines.planning.rules import Rules, folded, gather_rules
from gpuzarr.pipelines.planning.size_goal import SizeGoal, check_goal
from gpuzarr.sources.core.protocol import Source

# For each preset: what gives its bounds, and the general settings that the user's own override.
_PRESETS = {
    "cosmology": (cosmology_bounds, {}),
    "cosmology-compact": (compact_bounds, {"mode": "dense"}),
}


def check_bounds(arguments: Mapping[str, Any]) -> tuple[Rules, str | None, SizeGoal | None]:
    """Return the rules, the preset and the size to fit that `compress_store`'s arguments give."""
    bounds, preset = {name: arguments[name] for name in BOUNDS}, arguments["preset"]
    size = arguments["target_ratio"], arguments["max_size"], arguments["fit"]
    goal = check_goal(*size, bounds | {"preset": preset})
    others = {name: arguments[name] for name in ("mode", "keep", "limits", "chunks", "shards")}
    rules = gather_rules(bounds | others, arguments["recipe"], arguments["fields"])
    check_preset(folded(preset), rules)
    return rules, folded(preset), goal


def check_preset(preset: str | None, rules: Rules) -> None:
    """Raise UsageError if there is no such preset, or the rules have a general bound too."""
    if preset is None:
        return
    if not isinstance(preset, str) or preset not in _PRESETS:
        raise UsageError(must_be("preset", " or ".join(map(repr, _PRESETS)), preset))
    if bound := next((name for name in BOUNDS if name in rules.defaults), None):
        raise UsageError(
            Message("a preset takes the place of a general bound, so give no {}", Setting(bound)),
            Remedy("to change a field's bound, name it with {}", Setting("fields")),
        )


def rules_for(source: Source, rules: Rules, preset: str | None) -> Rules:
    """Return the rules with a checked preset's bounds for this source, and no units left."""
    if preset:
        bounds, defaults = _PRESETS[preset]
        rules = replace(rules, preset=bounds(source), defaults={**defaults, **rules.defaults})
    return with_units_converted(rules, source)
