"""The public functions that take a whole run: compress each of its members, and verify each."""

from __future__ import annotations

import inspect
import os
import posixpath
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from gpuzarr.cluster.launchers.kept import one_cluster
from gpuzarr.cosmology.rules import check_preset
from gpuzarr.errors import GPUZarrError, JobError, UsageError
from gpuzarr.format.settings import BOUNDS
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.export.files import FORMATS_BY_SUFFIX
from gpuzarr.pipelines.hdf5_targets.naming import SUFFIXES
from gpuzarr.pipelines.planning.rules import Rules, folded, gather_rules
from gpuzarr.pipelines.runtime.devices import require_device
from gpuzarr.pipelines.verification.plot import check_plot
from gpuzarr.runs.members import Member, Run, find_run
from gpuzarr.runs.results import MemberReport, MemberVerdict, RunReport, RunVerdict
from gpuzarr.sources.views.choosing import checked_patterns, matches_any
from gpuzarr.sources.views.request import Selection, check_selection
from gpuzarr.storage.locations import Location, exists, file_at, folder_at
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.record import JOURNAL, is_node
from gpuzarr.store_api import compress_store
from gpuzarr.text import printable
from gpuzarr.verify_api import ANALYSES, verify_store

_T = TypeVar("_T")

_FOR_ONE_SOURCE = ("shape", "dtype", "slices", "max_size", "profile", "join", "append")
_SPECTRUM = ("power_spectrum", "spectrum_tolerance", "spectrum_mesh")
_FOR_PARTICLES = ("order", "keep_order", "scratch")
_HALOS = ("halos", "halo_tolerance", "halo_boxes", "softening")


def compress_run(source: Location, target: Location, **settings: Any) -> RunReport:
    """Compress each snapshot and catalogue in a folder into a store of its own, on one cluster.

    A member that fails does not stop the others: look at `ok` and `members` in the result. The same
    call resumes, and skips the stores that are finished.

    Args:
        source: A folder, which is searched to any depth.
        target: The folder for the stores, which are named and nested as their sources are.
        **settings: Keyword arguments of `compress_store`. A pattern need match in only one member.
    """
    given = _checked(compress_store, settings)
    general = {name: given[name] for name in BOUNDS}
    rules = gather_rules({}, given["recipe"], given["fields"])
    check_preset(folded(given["preset"]), gather_rules(general, rules, None))
    if not given["dry_run"]:
        require_device(folded(given["device"]), given["client"])
    run, stores = _open(source, target, given)
    if given["order"] and not any(member.has_particles or member.error for member in run.members):
        raise UsageError(f"{source} has no snapshot with particles to sort")
    shared = settings | {"recipe": _optional(rules, run.members), "fields": None}
    selection = _parted(check_selection(given["only"], given["drop"]), run.members)
    chosen = [member for member in run.members if member.error or _is_selected(member, selection)]
    skipped = [f"{member.name}: not selected" for member in run.members if member not in chosen]

    file_format = folded(given["file_format"]) or "zarr"

    def compress(member: Member) -> Any:
        own = _for_member(member, shared)
        own["only"], own["drop"] = (_found_in(member, p) for p in (selection.only, selection.drop))
        return compress_store(member.location, _target_of(member, stores, file_format), **own)

    members = tuple(
        MemberReport(member.name, member.kind, member.files, member.redshift, report, error)
        for member, report, error in _each(chosen, compress, given["progress"])
    )
    return RunReport(os.fspath(source), os.fspath(target), members, (*skipped, *run.not_carried))


def verify_run(target: Location, source: Location, **settings: Any) -> RunVerdict:
    """Verify the store of each snapshot and catalogue of a run against it, on one cluster.

    Nothing is raised for a store that is missing or damaged: look at `ok` and `members`.

    Args:
        target: The folder that `compress_run` wrote.
        source: The run's folder.
        **settings: Keyword arguments of `verify_store`. Spectra and halos are compared in the
            members that have them. A `plot` such as "check.png" is drawn for each, as
            "check-snap_099.png".
    """
    given = _checked(verify_store, settings)
    if source is None:
        raise UsageError(
            "the stores of a run are verified against it", Remedy("give {}", Setting("source", ...))
        )
    for kind in ANALYSES:
        kind.from_options(given)  # which refuses a wrong setting
    require_device(given["device"], given["client"])
    run, stores = _open(source, target, given)
    if given["plot"] is not None:
        check_plot(given["plot"], [folder_at(source, "source", given["storage_options"]).location])
    if given["halos"] and not any(member.has_particles or member.error for member in run.members):
        raise UsageError(f"{source} has no snapshot with particles to find halos in")
    if given["power_spectrum"] and not any(m.has_spectrum or m.error for m in run.members):
        raise UsageError(f"{source} has no snapshot to take a power spectrum of")

    def verify(member: Member) -> Any:
        own = _for_member(member, settings)
        if given["plot"] is not None:
            plot = Path(given["plot"])
            own["plot"] = plot.with_stem(f"{plot.stem}-{member.name.replace('/', '-')}")
        stored = _stores_of(member, stores)
        found = (s for s in stored if exists(folder_at(s, "target", given["storage_options"])))
        if (store := next(found, None)) is None:
            raise JobError(f"it has no store, as {stored[0]} does not exist")
        return verify_store(store, member.location, **own)

    members = tuple(
        MemberVerdict(member.name, member.kind, verdict, error)
        for member, verdict, error in _each(run.members, verify, given["progress"])
    )
    notes = tuple(run.not_carried), tuple(run.not_held)
    return RunVerdict(os.fspath(target), os.fspath(source), members, *notes)


def _checked(function: Callable[..., Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Return all of a function's arguments, with their defaults. Refuse those that suit no run."""
    arguments = inspect.signature(function).bind(None, None, **settings)
    arguments.apply_defaults()
    for name in (name for name in _FOR_ONE_SOURCE if settings.get(name)):
        raise UsageError(
            Message("{} is for one source, and not for each of a run", Setting(name)),
            Remedy("leave it out, or name one snapshot"),
        )
    return arguments.arguments


def _open(source: Location, target: Location, given: dict[str, Any]) -> tuple[Run, Folder]:
    options = given["storage_options"]
    folder, stores = folder_at(source, "source", options), folder_at(target, "target", options)
    if folder.location == stores.location or file_at(stores):
        raise UsageError(f"the target {target} must be a folder apart from the run's own")
    if is_node(stores) or stores.stat(JOURNAL):
        raise UsageError(f"{target} is one Zarr store, but a run needs a folder for its stores")
    run = find_run(folder, stores, given["blocks"], options)
    if given["blocks"] and not any(member.takes_blocks or member.error for member in run.members):
        raise UsageError(
            Message("{} is for Gadget's format 1, which {} lacks", Setting("blocks"), str(source))
        )
    return run, stores


def _optional(rules: Rules, members: Sequence[Member]) -> Rules:
    """Check that each pattern matches somewhere in the run, and let it match nothing in a member.

    A catalogue has other fields than a snapshot, and an early snapshot has no stars.
    """
    if fields := list(dict.fromkeys(name for member in members for name in member.fields)):
        rules.check_matches(fields)
    return replace(rules, rules=[replace(rule, optional=True) for rule in rules.rules])


def _parted(selection: Selection, members: Sequence[Member]) -> Selection:
    """Check that each pattern of a selection matches somewhere in the run."""
    nodes = list(dict.fromkeys(path for m in members for path in (*m.fields, *m.groups)))
    only = checked_patterns("only", selection.only, nodes)
    return Selection(tuple(only), tuple(checked_patterns("drop", selection.drop, nodes)))


def _is_selected(member: Member, selection: Selection) -> bool:
    """Whether a selection leaves any of a member's arrays. One that has none counts as kept."""
    wanted = [path for path in member.fields if not matches_any(selection.drop, path)]
    if selection.only:
        return any(matches_any(selection.only, path) for path in wanted)
    return bool(wanted) or not member.fields


def _found_in(member: Member, patterns: Sequence[str]) -> list[str] | None:
    nodes = (*member.fields, *member.groups)
    return [p for p in patterns if any(matches_any([p], path) for path in nodes)] or None


def _for_member(member: Member, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings, without those for what the member does not have."""
    unused = [
        *["blocks"] * (not member.takes_blocks),
        *_SPECTRUM * (not member.has_spectrum),
        *(_HALOS + _FOR_PARTICLES) * (not member.has_particles),
    ]
    return {name: value for name, value in settings.items() if name not in unused}


def _target_of(member: Member, stores: Folder, file_format: str) -> str:
    """Return where a member goes. HDF5 files keep their own names, in their own folder."""
    is_hdf5 = FORMATS_BY_SUFFIX.get(Path(member.location).suffix.lower()) in ("hdf5", "netcdf")
    if file_format != "zarr" and is_hdf5:
        return join(stores.location, posixpath.dirname(member.name)) + "/"
    return join(stores.location, member.name + SUFFIXES.get(file_format, ".zarr"))


def _stores_of(member: Member, stores: Folder) -> list[str]:
    """Return where a member's store or first compressed file may be, whichever its format."""
    copy = join(posixpath.dirname(member.name), posixpath.basename(member.location))
    names = f"{member.name}.zarr", copy, *(member.name + suffix for suffix in SUFFIXES.values())
    return [join(stores.location, name) for name in names]


def _each(
    members: Sequence[Member], work: Callable[[Member], _T], progress: bool
) -> list[tuple[Member, _T | None, str | None]]:
    """Work on each member in turn, and return it with its result, or with why it failed."""
    outcomes: list[tuple[Member, _T | None, str | None]] = []
    with one_cluster():
        for number, member in enumerate(members, 1):
            _say(progress, f"{number} of {len(members)}", member.name)
            try:
                if member.error:
                    raise member.error
                outcomes.append((member, work(member), None))
            except GPUZarrError as error:
                outcomes.append((member, None, error.text))
                _say(progress, "FAILED", error.message or error.text)
    return outcomes


def _say(progress: bool, label: str, text: str) -> None:
    if progress:
        print(f"{label:11} {printable(text)}", file=sys.stderr, flush=True)
