"""Adds a plotfile to a source: its header, its levels, its particles, and what Nyx says of it."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import Any

from gpuzarr.errors import JobError
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.core.source_format import Probe
from gpuzarr.sources.snapshots import counts, layout
from gpuzarr.sources.snapshots.amrex.grids import add_level
from gpuzarr.sources.snapshots.amrex.headers import parse_plot_header
from gpuzarr.sources.snapshots.amrex.particles import add_particles
from gpuzarr.sources.snapshots.folders import SnapshotFolder
from gpuzarr.sources.snapshots.tipsy.parameters import KPC_IN_CM, SUN_IN_G
from gpuzarr.storage.locations import File

NOTES = "Notes"
"""The group whose attributes are the text files beside the header, such as `job_info`."""

_HEADER = "Header"
_START = re.compile(rb"[!-~]{1,100} *\r?\n *\d+ *\r?\n")
_PARTICLES = b"Version_"
_MOST_NOTE_BYTES = 1 << 18
_NYX_TYPES = {"DM": 1, "NPC": 2, "AGN": 5}
_NYX_COSMOLOGY = {"Omega0": "Omega_m", "OmegaLambda": "Omega_lambda", "HubbleParam": "h"}
_NYX_UNITS = {
    "UnitLength_in_cm": 1e3 * KPC_IN_CM,
    "UnitMass_in_g": SUN_IN_G,
    "UnitVelocity_in_cm_per_s": 1e5,
}
# Nyx has comoving lengths, peculiar velocities, and no factors of h.
_NYX_POWERS_OF_A = {layout.COORDINATES: 1.0, layout.VELOCITIES: 0.0, layout.MASSES: 0.0}


def is_header(probe: Probe) -> bool:
    """Return whether a file is AMReX's `Header`: a line with a version, and one with a count."""
    if probe.file.name != _HEADER:
        return False
    probe.stream.seek(0)
    return bool(_START.match(probe.stream.read(128)))


def add_plotfile(source: Source, file: File) -> None:
    """Add the plotfile that a file `Header` belongs to."""
    folder = SnapshotFolder(source, file.folder)
    with folder.parsing(_HEADER) as text:
        if text.startswith(("CheckPoint", _PARTICLES.decode())):
            what = "the particles of a plotfile: give the folder above it"
            what = "a checkpoint of AMReX's, and no plotfile" if text[0] == "C" else what
            raise JobError(f"{file.folder.location} holds {what}")
        plot = parse_plot_header(text)
    sides = [upper - lower for lower, upper in zip(plot.lower, plot.upper, strict=True)]
    is_cube = sides == sides[:1] * 3
    header: dict[str, Any] = {
        "Time": plot.time,
        layout.BOX_SIZE: sides[0] if is_cube else sides,
        **({layout.BOX_ORIGIN: plot.lower} if any(plot.lower) else {}),
        "PlotfileVersion": plot.version,
        "Variables": plot.variables,
        "RefinementRatios": plot.ratios,
        "CoordinateSystem": plot.coordinate_system,
    }
    source.groups |= {"": {}, layout.HEADER: header}
    for number in range(len(plot.levels)):
        add_level(source, folder, plot, number)
    notes = _notes(folder)
    is_nyx = "comoving_a" in notes
    held = {
        number: count
        for name, number in _particle_types(folder).items()
        if (count := add_particles(source, folder, name, number, is_nyx=is_nyx))
    }
    if notes:
        source.groups[NOTES] = notes
    if is_nyx:
        _add_cosmology(source, notes)
    if held:
        counts.restate_counts(source, held)
        header["MassTable"] = [0.0] * len(header[counts.IN_FILE])
    folder.note_unused()


def _notes(folder: SnapshotFolder) -> dict[str, str]:
    """Read the short text files that lie beside the header."""
    notes = {}
    for key in folder.unused():
        if "/" not in key and folder.sizes[key] <= _MOST_NOTE_BYTES:
            content = folder.folder.read(key) or b""
            if b"\0" not in content:
                notes[folder.file(key).name] = as_text(content)
    return notes


def _particle_types(folder: SnapshotFolder) -> dict[str, int]:
    """Return the number of a type for each folder of particles. Nyx's take those of Gadget."""
    names = []
    for key in folder.unused():
        name, _, rest = key.partition("/")
        if rest == _HEADER:
            with folder.folder.open(key) as stream:
                names += [name] * stream.read(len(_PARTICLES)).startswith(_PARTICLES)
    taken = {_NYX_TYPES[name] for name in names if name in _NYX_TYPES}
    free = (number for number in itertools.count(1) if number not in taken)
    return {name: _NYX_TYPES.get(name) or next(free) for name in names}


def _add_cosmology(source: Source, notes: dict[str, str]) -> None:
    """State Nyx's scale factor, cosmology and units as a Gadget file would."""
    header = source.groups[layout.HEADER]
    try:
        scale = float(notes["comoving_a"])
        header |= {"PlotfileTime": header["Time"], "Time": scale, "Redshift": 1 / scale - 1}
    except (ValueError, ZeroDivisionError):
        source.warnings.append(f"comoving_a in {source.name} is no scale factor, so it is ignored")
        return
    header |= _NYX_UNITS
    for key, name in _NYX_COSMOLOGY.items():
        pattern = rf"^{name} \(comoving\): *(-?\d+\.?\d*(?:e[-+]?\d+)?)\s*$"
        if found := re.search(pattern, notes.get("job_info", ""), re.MULTILINE):
            header[key] = float(found[1])
        else:
            source.warnings.append(
                f"no job_info in {source.name} gives {name}, so {key} is unknown"
            )
    for place, array in enumerate(source.arrays):
        power = _NYX_POWERS_OF_A.get(array.path.partition("/")[2])
        if power is not None:
            source.arrays[place] = replace(array, attributes={"a_scaling": power, "h_scaling": 0.0})
