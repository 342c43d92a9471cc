"""Tells from a snapshot field's name what kind of values it holds.

Only a field that is known to be a physical quantity may be rounded. A name that is not known
gives `Kind.UNKNOWN`, so a word that these lists lack costs space and never accuracy. The words
are those of the output routines of AREPO, SWIFT, GIZMO, Gadget and ChaNGa.
"""

from __future__ import annotations

import enum
import itertools
import re

from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.snapshots import layout


class Kind(enum.Enum):
    """What a field of floats holds. The value is the name of its rule in a plan."""

    POSITION = "position"
    VELOCITY = "velocity"
    MASS = "mass"
    TIME = "time or scale factor"
    LABEL = "count, flag or ID"
    QUANTITY = "physical quantity"
    GRID = "grid"
    UNKNOWN = "unknown field"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TIMES = _words(
    "time timestep timeform age epoch redshift ascale aexp aform tform scalefactor expansion dt "
    "lifetime lookback"
)
_LABELS = _words(
    "id iord number num nr count counter len prog nprog flag mask tag type stage index level rank "
    "bin rung"
)
_QUANTITIES = _words(
    "density dens rho overdensity temperature temp energy entropy pressure potential abundance "
    "fraction metallicity metal length hsml softening radius radii volume area rate mdot "
    "acceleration field flux luminosity divergence curl vorticity gradient dispersion disp speed "
    "viscosity diffusivity dissipation opacity radiation machnumber"
)
# Quantities whose last word alone says too little.
_ENDINGS = (
    ("viscosity", "parameter"),
    ("diffusion", "parameter"),
    ("y", "parameter"),
    ("scalar", "gauge"),
    ("time", "differential"),
    ("mach", "number"),
)
# Logarithms and running totals are used by their differences.
_NOT_BY_RATIO = _words("log ln lg cum cumulative total")
_PREPOSITIONS = _words("at before after from of by in")
_AXES = _words("x y z")
# SWIFT gives gas that forms no stars the negative of the time at which it last did.
_HIDDEN_TIMES = _words("StarFormationRates")
_DESCRIBED_AS_TIME = re.compile(r"(time|scale.?factor|redshift)s? (at which|when)", re.IGNORECASE)


def kind_of(name: str, array: SourceArray) -> Kind:
    """Return what kind of values a field holds, judged by its name, shape and attributes."""
    words = [_singular(word) for word in layout.words_of(name)]
    subject = _subject(words)
    has_known_ending = tuple(subject[-2:]) in _ENDINGS
    if layout.is_position(name, array):
        return Kind.POSITION
    if not has_known_ending and _is_time(name, words):
        return Kind.TIME
    if layout.is_mass_or_id(name):
        return Kind.LABEL if "id" in words else Kind.MASS
    if layout.is_velocity(name) and _LABELS.isdisjoint(words):
        return Kind.VELOCITY
    if _DESCRIBED_AS_TIME.search(str(array.attributes.get("Description"))):
        return Kind.TIME
    is_quantity = has_known_ending or _QUANTITIES.intersection(subject[-1:])
    # A number density is no count, but `FlagHighDensity` is a flag.
    if is_quantity and _LABELS.isdisjoint(set(words) - {"number"}):
        return Kind.QUANTITY if _NOT_BY_RATIO.isdisjoint(words) else Kind.UNKNOWN
    if not _LABELS.isdisjoint(words):
        return Kind.LABEL
    is_logarithm = "logden" in words  # Nyx's
    return Kind.GRID if _is_grid(array) and not is_logarithm else Kind.UNKNOWN


def _singular(word: str) -> str:
    if word.endswith(("ss", "us")):
        return word
    return re.sub(r"(?<=x)es$|(?<=.)s$", "", re.sub(r"(?<=..)ies$", "y", word))


def _subject(words: list[str]) -> list[str]:
    """Return the words that name the quantity: `density` in `DensitiesAtLastAGNEvent`."""
    before = itertools.takewhile(lambda word: word not in _PREPOSITIONS, words)
    subject = list(before)
    return subject[:-1] if _AXES.intersection(subject[-1:]) else subject


def _is_time(name: str, words: list[str]) -> bool:
    """Return whether a field's name says that it holds a time, a redshift or a scale factor.

    EAGLE's `AExpMaximumTemperature` is a scale factor, as is a name like `a_max_density`.
    """
    pairs = map("".join, itertools.pairwise(words))
    has_symbol = words[:1] in (["a"], ["t"], ["z"]) and not layout.is_velocity(name)
    is_hidden = name.rpartition("/")[2] in _HIDDEN_TIMES
    return has_symbol or is_hidden or not _TIMES.isdisjoint([*words, *pairs])


def _is_grid(array: SourceArray) -> bool:
    """Return whether an array is a cube outside the particles' groups, or a lone map."""
    least_axes = 3 if array.path else 2
    return layout.particle_type(array.path) is None and len(array.shape) >= least_axes
