"""Gathers the settings for fields that match patterns, from Python, `--field` or a recipe."""

from __future__ import annotations

import difflib
import fnmatch
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.format.settings import BOUNDS, Settings, check_settings
from gpuzarr.messages import Remedy, Setting, reworded
from gpuzarr.pipelines.planning.named_lengths import check_layout
from gpuzarr.pipelines.planning.quantities import Quantity, has_unit, parse_quantity
from gpuzarr.pipelines.planning.ready_recipes import find_recipe
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.storage.locations import Location

EARLIER_PRESET = "preset of 0.1.0"
"""The label of a bound that a job keeps from the preset of version 0.1.0."""

_LAYOUT = ("chunks", "shards")
_GENERAL = "general bound"
_KEYS = (*BOUNDS, "mode", "keep", "limits", *_LAYOUT)


@dataclass(frozen=True)
class Rule:
    """Gives settings to the fields that match a pattern."""

    pattern: str
    given: Mapping[str, Any]
    optional: bool = False
    """It may match nothing, as in a recipe for many kinds of file."""
    label: str = ""
    """What a plan calls it."""
    earlier: Mapping[str, Any] | None = None
    """The preset's looser bound in version 0.1.0, if a job begun under that may be finished."""
    quantity: Quantity | None = None
    """Its `abs_error`, if that has a unit. `Rules.converted` then has each field's own number."""

    @property
    def has_bound(self) -> bool:
        return _has_bound(self.given)

    def names(self, path: str) -> bool:
        """Return whether the pattern names this very field, with no wildcard."""
        return self.pattern.lstrip("/") == path or self.pattern == path.rpartition("/")[2]

    def matches(self, path: str) -> bool:
        """Return whether the rule applies. A pattern with no "/" is also tried on the last name."""
        return (
            self.names(path)
            or fnmatch.fnmatchcase(path, self.pattern.lstrip("/"))
            or ("/" not in self.pattern and fnmatch.fnmatchcase(path.split("/")[-1], self.pattern))
        )


@dataclass(frozen=True)
class Rules:
    """Holds all the settings of a job: a preset, general settings, and rules for some fields."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    rules: Sequence[Rule] = ()
    """Later ones override earlier ones, key by key."""
    preset: Mapping[str, Rule] = field(default_factory=dict)
    """A bound for each field, by its name, which all the rest overrides."""
    defaults_label: str = _GENERAL
    converted: Mapping[str, float] | None = None
    """The `abs_error` of each field whose bound has a unit, once the source is known."""

    def check_matches(self, paths: Sequence[str], unselected: Sequence[str] = ()) -> None:
        """Raise UsageError if a rule that is not optional matches none of these fields."""
        for rule in self.rules:
            if not rule.optional and not any(map(rule.matches, [*paths, *unselected])):
                near = difflib.get_close_matches(rule.pattern, paths, 6, 0.4) or paths[:6]
                raise UsageError(
                    f"the field pattern {rule.pattern!r} matches nothing: the source has "
                    + ", ".join(near)
                    + (", and others" if len(paths) > len(near) else "")
                )

    def for_field(self, path: str) -> dict[str, Any]:
        """Return the settings of one field, merged from all that apply to it."""
        given = _overridden(self.preset[path].given if path in self.preset else {}, self.defaults)
        for rule in self.rules:
            if rule.matches(path):
                if rule.quantity and self.converted is None:
                    raise UsageError(f"the bound {rule.quantity.text} cannot have a unit here")
                given = _overridden(given, rule.given)
        converted = self.converted or {}
        return given | {"abs_error": converted[path]} if path in converted else given

    def label_for(self, path: str) -> str | None:
        """Return the name of the rule that gives the field its bound, if any does."""
        for rule in reversed(self.rules):
            if rule.has_bound and rule.matches(path):
                return rule.label
        if _has_bound(self.defaults):
            return self.defaults_label
        return self.preset[path].label if path in self.preset else None

    def as_first_release(self) -> Rules:
        """Return these rules with the bounds of the preset of version 0.1.0 that a job may keep."""
        earlier = {
            name: replace(rule, given=rule.earlier, label=EARLIER_PRESET)
            for name, rule in self.preset.items()
            if rule.earlier
        }
        return replace(self, preset={**self.preset, **earlier})

    def sets(self, path: str, key: str) -> bool:
        """Return whether a rule that matches the field gives this setting."""
        return any(key in rule.given and rule.matches(path) for rule in self.rules)

    def bounds_by_name(self, path: str) -> bool:
        """Return whether a rule lets the field be rounded by its name, and not by a wildcard."""
        named = [rule for rule in self.rules if rule.has_bound and rule.names(path)]
        return bool(named) and "lossless" not in named[-1].given


def settings_of(given: Mapping[str, Any]) -> Settings:
    """Return the codec's settings among those of a field, which also has chunks and shards."""
    return check_settings(**{key: value for key, value in given.items() if key not in _LAYOUT})


def gather_rules(
    defaults: Mapping[str, Any], recipe: Location | Rules | None, fields: Any
) -> Rules:
    """Merge a recipe with the caller's settings, which override it. The `fields` come last."""
    rules = Rules() if recipe is None else recipe
    if not isinstance(rules, Rules):
        rules = read_recipe(find_recipe(rules))
    own = _checked(defaults)
    return Rules(
        _overridden(rules.defaults, own),
        [*rules.rules, *_rules(fields or {}, "field")],
        defaults_label=_GENERAL if _has_bound(own) else f"recipe: {_GENERAL}",
    )


def folded(word: Any) -> Any:
    """Return a keyword in lower case. What is no text is returned as it is, to be refused later."""
    return word.strip().lower() if isinstance(word, str) else word


def read_recipe(path: Path) -> Rules:
    """Read the rules in a TOML file, or raise UsageError with what is wrong in it."""
    try:
        content = path.expanduser().read_bytes()
        is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode("utf-16") if is_wide else as_text(content).removeprefix("\ufeff")
        document = tomllib.loads(re.sub(r"\r\n?", "\n", text.replace("\xa0", " ")) + "\n")
        if not document:
            raise UsageError("nothing is set")
        document = _with_folded_keys(document)
        fields = document.pop("fields", {})
        return Rules(_checked(document, also=["fields"]), list(_rules(fields, "recipe")))
    except OSError as error:
        raise UsageError(f"cannot read the recipe {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise UsageError(f"the recipe {path} is not in UTF-8: {error}") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"the recipe {path} is no valid TOML: {error}") from error
    except UsageError as error:
        raise UsageError(f"in the recipe {path}, {_with_keys(error)}") from error


def _rules(fields: Any, origin: str) -> Iterable[Rule]:
    example = "fields must map each pattern to its settings, such as {'T*': {'abs_error': 0.1}}"
    pairs = fields.items() if isinstance(fields, Mapping) else fields
    if not isinstance(pairs, Iterable):
        raise UsageError(example)
    for pair in pairs:
        pattern, given = pair if isinstance(pair, tuple) and len(pair) == 2 else (None, None)
        if not isinstance(pattern, str) or not isinstance(given, Mapping):
            raise UsageError(example)
        try:
            given = _with_folded_keys(given)
            optional = given.get("optional", False)
            if not isinstance(optional, bool):
                raise UsageError(f"optional must be true or false, not {optional!r}")
            rest = {key: value for key, value in given.items() if key != "optional"}
            label, quantity = f"{origin}: {pattern}", None
            if has_unit(rest.get("abs_error")):
                quantity = parse_quantity(rest["abs_error"])
                rest["abs_error"], label = quantity.number, f"{label}, {quantity.text}"
            checked = _checked(rest, also=["optional"])
            yield Rule(pattern, checked, optional, label, quantity=quantity)
        except UsageError as error:
            raise UsageError(f"for the field {pattern!r}, {_with_keys(error)}") from error


def _with_keys(error: UsageError) -> str:
    """The error's text with bare keys, as a recipe and a field have neither arguments nor flags."""
    return reworded(error.text, lambda setting: setting.name)


def _with_folded_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """Take `ABS_ERROR` and `abs-error` for `abs_error`. Patterns keep their case, as fields do."""
    settings = {}
    for key, value in given.items():
        name = folded(str(key)).replace("-", "_")
        if name in settings:
            raise UsageError(f"{name} is set twice, the second time as {key!r}")
        settings[name] = value
    return settings


def _has_bound(given: Mapping[str, Any]) -> bool:
    return any(key in given for key in BOUNDS)


def _checked(given: Mapping[str, Any], also: Sequence[str] = ()) -> dict[str, Any]:
    """Check settings, and return them without those that are unset."""
    if unknown := [key for key in given if key not in _KEYS]:
        raise UsageError(f"there is no setting {unknown[0]!r}, only {', '.join([*_KEYS, *also])}")
    if has_unit(bound := given.get("abs_error")):
        raise UsageError(
            f"a bound with a unit, such as {bound}, cannot suit all fields",
            Remedy("name those that it is for with {}", Setting("fields")),
        )
    kept = {k: folded(v) if k == "mode" else v for k, v in given.items() if v is not None}
    settings = settings_of(kept)
    checked = {
        key: check_layout(key, value) if key in _LAYOUT else getattr(settings, key)
        for key, value in kept.items()
    }
    return {key: value for key, value in checked.items() if value}


def _overridden(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two sets of settings. A bound replaces one of any kind, and values to keep add up."""
    has_bound = _has_bound(given)
    merged = {k: v for k, v in base.items() if not (has_bound and k in BOUNDS)} | dict(given)
    return merged | {"keep": (*base.get("keep", ()), *given.get("keep", ()))}
