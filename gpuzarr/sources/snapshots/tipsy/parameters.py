"""Reads a Tipsy run's `.param` file, which alone gives its box, its cosmology and its units."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

from gpuzarr.sources.core.attributes import as_text
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.sets import file_names
from gpuzarr.storage.locations import File
from gpuzarr.storage.metadata import read_metadata
from gpuzarr.storage.protocol import Folder

UNITS, RUN_PARAMETERS = "Units", "RunParameters"
KPC_IN_CM, SUN_IN_G, G_IN_CGS = 3.0856775814913673e21, 1.98840987e33, 6.6743e-8
HUBBLE_IN_CGS = 1e7 / (1e3 * KPC_IN_CM)
"""100 km/s/Mpc."""

_MOST_BYTES = 1 << 20
# The power of the scale factor that makes a comoving run's values physical.
_SCALINGS = {layout.COORDINATES: 1, layout.VELOCITIES: 1, layout.MASSES: 0, "Softening": 1}
_SIDES = ("dxPeriod", "dyPeriod", "dzPeriod")
_UNIT_NAMES = ("dKpcUnit", "dMsolUnit")
_FLAGS = ("bComove", "bPeriodic", "bDoublePos", "bDoubleVel")
_USED = (*_FLAGS, *_UNIT_NAMES, *_SIDES, "dPeriod", "dOmega0", "dLambda", "dHubble0")
# What ChaNGa and Gasoline take if the file is silent.
_COSMOLOGY = {"Omega0": ("dOmega0", 1.0), "OmegaLambda": ("dLambda", 0.0)}
# The codes read a number with scanf, and ignore what follows. That is plainly what was meant if it
# is a comment or a unit, but not if it is a decimal comma, Fortran's exponent or arithmetic.
_NUMBER = re.compile(
    r"""["']?([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)f?["']?"""
    r"(?:\s*(?:,?$|;|//|/\*|!).*|\s+(?![edx]\s*[-+]?\d)[a-z(\[].*)",
    re.IGNORECASE | re.ASCII,
)
_TRUTH = re.compile(r"(true|false)\b", re.IGNORECASE)


class Parameters(NamedTuple):
    """A run's parameters."""

    name: str
    """Of their file."""
    written: dict[str, Any]
    numbers: dict[str, float]
    """Those that gpuzarr uses and could read."""

    def is_unreadable(self, *names: str) -> bool:
        """Return whether any of these parameters is set to something that is no number."""
        return any(name in self.written and name not in self.numbers for name in names)


def find(source: Source, snapshot: File) -> Parameters:
    """Read the file that names the snapshot's run, here or a folder up, or the only one here."""
    run = snapshot.name.rpartition(".")[0] or snapshot.name
    beside = _candidates(snapshot.folder)
    found = _of_run(beside, run) or (beside if len(beside) == 1 else [])
    if not beside and (parent := next(snapshot.folder.parents(), None)):
        try:
            found = _of_run(_candidates(parent), run)
        except PermissionError:
            found = []
    if not found:
        if beside:
            source.warnings.append(
                f"none of {', '.join(file.name for file, _ in beside)} is of the run {run}, so the "
                f"box, cosmology and units are not known: name the right one {run}.param"
            )
        elif empty := next((file for file in _files(snapshot.folder) if not file.size), None):
            source.warnings.append(f"{empty.name} is empty, so the box and units are not known")
        return Parameters("", {}, {})
    file, written = found[0]
    source.files.append(file)
    numbers = {name: _number(name, written[name]) for name in _USED if name in written}
    for name in (name for name, number in numbers.items() if number is None):
        source.warnings.append(
            f"{file.name} sets {name} to {written[name]!r}, which is no plain number such as "
            "0.25 or 1.5e16, so the store's header leaves out what depends on it"
        )
    if not numbers:
        source.warnings.append(f"{file.name} has no line such as `dKpcUnit = 1` for a box or units")
    for name in (name for name in numbers if numbers[name] != written[name]):
        source.corrections.append(f"it misread {name} in {file.name}")
    return Parameters(file.name, written, {n: v for n, v in numbers.items() if v is not None})


def _number(name: str, value: Any) -> float | None:
    text = str(value)
    if name in _FLAGS and (truth := _TRUTH.match(text)):
        return float(truth[1].lower() == "true")
    found = _NUMBER.fullmatch(text)
    number = float(found[1]) if found else math.nan
    is_sound = number == 0 or 1e-60 < (abs(number) if name == "dLambda" else number) < 1e60
    return number if is_sound else None


def _files(folder: Folder) -> list[File]:
    names = (name for name in file_names(folder) if name.endswith(".param") and name[0] != ".")
    return [File(folder, name) for name in names]


def _candidates(folder: Folder) -> list[tuple[File, dict[str, Any]]]:
    return [(file, _parse(file)) for file in _files(folder) if 0 < file.size <= _MOST_BYTES]


def _of_run(
    candidates: list[tuple[File, dict[str, Any]]], run: str
) -> list[tuple[File, dict[str, Any]]]:
    return [
        (file, parameters)
        for file, parameters in candidates
        if run
        in (file.name.removesuffix(".param"), str(parameters.get("achOutName")).split("/")[-1])
    ]


def _parse(file: File) -> dict[str, Any]:
    content = read_metadata(file.folder, file.name) or b""
    is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = content.decode("utf-16", "replace") if is_wide else as_text(content)
    lines = (line.partition("#")[0] for line in text.removeprefix("\ufeff").splitlines())
    pairs = (line.partition("=") for line in lines)
    return {name.strip(): _value(value) for name, sign, value in pairs if sign and name.strip()}


def _value(text: str) -> Any:
    for kind in (int, float):
        try:
            if math.isfinite(number := kind(text)):
                return number
        except (ValueError, OverflowError):
            continue
    return text.strip().strip("\"'")


def groups(source: Source, parameters: Parameters, time: float) -> dict[str, dict[str, Any]]:
    """Return the attributes of the header and like groups, named as Gadget's readers expect."""
    header: dict[str, Any] = {"Time": time, "MassTable": [0.0] * 6}
    found = {layout.HEADER: header}
    if parameters.written:
        found[RUN_PARAMETERS] = dict(parameters.written)
    if sides := _sides(parameters):
        header[layout.BOX_SIZE] = sides[0] if len(set(sides)) == 1 else sides
    numbers = parameters.numbers
    length, mass = numbers.get("dKpcUnit", 0) * KPC_IN_CM, numbers.get("dMsolUnit", 0) * SUN_IN_G
    speed = math.sqrt(G_IN_CGS * mass / length) if length else 0.0  # G is 1
    if speed:
        found[UNITS] = {
            "UnitLength_in_cm": length,
            "UnitMass_in_g": mass,
            "UnitVelocity_in_cm_per_s": speed,
        }
    elif length or mass:
        _note_missing(source, parameters, _UNIT_NAMES[bool(length)], "the store has no units")
    if numbers.get("bComove") and time > 0:
        header["Redshift"] = 1 / time - 1
        header |= _densities(source, parameters)
        if not (hubble := numbers.get("dHubble0")):
            _note_missing(source, parameters, "dHubble0", "the store has no HubbleParam")
        elif speed:
            header["HubbleParam"] = hubble * speed / length / HUBBLE_IN_CGS
    elif numbers.get("dHubble0") and "bComove" not in parameters.written:
        _note_missing(source, parameters, "bComove", "the run is taken to be not cosmological")
    return found


def _sides(parameters: Parameters) -> list[float]:
    """Return the box's sides, which are 1 by default, or none if any axis is not periodic."""
    names = [name if name in parameters.written else "dPeriod" for name in _SIDES]
    sides = [parameters.numbers.get(name, 1.0) for name in names]
    is_box = parameters.numbers.get("bPeriodic") and not parameters.is_unreadable(*names)
    return sides if is_box and all(sides) else []


def _densities(source: Source, parameters: Parameters) -> dict[str, float]:
    densities = {}
    for key, (name, default) in _COSMOLOGY.items():
        if name not in parameters.written:
            _note_missing(source, parameters, name, f"{key} is {default:g}, the code's default")
        if not parameters.is_unreadable(name):
            densities[key] = parameters.numbers.get(name, default)
    return densities


def _note_missing(source: Source, parameters: Parameters, name: str, result: str) -> None:
    if not parameters.is_unreadable(name):
        source.warnings.append(f"{parameters.name} does not set {name}, so {result}")
        if name in ("dOmega0", "dHubble0"):
            source.corrections.append(f"it took the missing {name} for 0")


def scaling(parameters: Parameters, field: str) -> dict[str, Any]:
    """Return a field's powers of a and h, as the attributes by which Gadget-4 states them.

    Without them, readers would apply Gadget's own.
    """
    if field not in _SCALINGS or not parameters.numbers.get("bComove"):
        return {}
    return {"a_scaling": float(_SCALINGS[field]), "h_scaling": 0.0}
