"""The flags that several commands share, and how each prints its result."""

from __future__ import annotations

import argparse
import contextlib
import json
from typing import Any

from gpuzarr.backends.choice import DEVICES
from gpuzarr.errors import UsageError
from gpuzarr.format.settings import MODES
from gpuzarr.messages import reworded
from gpuzarr.text import fitted

SOURCE_HELP = (
    "a Zarr store; an HDF5, NetCDF, .npy or raw file; or a Gadget, Tipsy, GenericIO, AMReX or "
    "bigfile snapshot, by its folder, its files' stem or any one of them; as a path, or an s3://, "
    "gs://, az:// or https:// URL"
)
SOURCES_HELP = f"{SOURCE_HELP}; or several that are to be joined, or a pattern such as 'ts_*.nc'"


def lengths(text: str) -> tuple[int, ...]:
    """Parse a flag's value such as 64,64,64 into a tuple of whole numbers."""
    try:
        return tuple(int(part) for part in text.strip("()[] ").rstrip(",").split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected whole numbers such as 64,64,64, not {text!r}"
        ) from None


def named_lengths(text: str) -> tuple[int, ...] | dict[str, int]:
    """Parse a flag's value such as 64,64,64 or time=1,lat=96."""
    if "=" not in text:
        return lengths(text)
    items = [item.rpartition("=") for item in text.rstrip(", ").split(",")]
    with contextlib.suppress(ValueError):
        named = {name.strip(): int(length) for name, _, length in items}
        if all(named) and len(named) == len(items):
            return named
    raise argparse.ArgumentTypeError(
        f"expected each dimension once with a whole number, such as time=1,lat=96, not {text!r}"
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    """Add the flags that select some arrays, and slices of them."""
    group = parser.add_argument_group("selection (each flag may be repeated)")
    group.add_argument(
        "--only",
        action="append",
        metavar="PATTERN",
        help="take only the arrays or groups that match, with their coordinates",
    )
    group.add_argument(
        "--drop", action="append", metavar="PATTERN", help="leave out those that match"
    )
    group.add_argument(
        "--slice",
        action="append",
        dest="slices",
        metavar="DIM=START:STOP",
        help="take these indices of a dimension, as in Python: time=0:120, time=-12: or lat=::2; "
        "an axis without a name goes by its number",
    )


def selection_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags of `add_selection` as Python's arguments."""
    return {name: getattr(arguments, name) for name in ("only", "drop", "slices")}


def add_join(group: Any) -> None:
    """Add the flag that joins several sources."""
    group.add_argument(
        "--join",
        metavar="DIMENSION",
        help="join the sources along this dimension, in the order of its coordinate; if none has "
        "it, stack them along a new one",
    )


def sources_of(names: list[str] | None, arguments: argparse.Namespace) -> Any:
    """Return the one source that was named, or the list of several."""
    is_series = len(names or ()) > 1 or arguments.join or getattr(arguments, "append", None)
    if is_series and getattr(arguments, "each", False):
        raise UsageError("--each takes one folder, and joins nothing: each snapshot gets a store")
    return names[0] if names and len(names) == 1 else names


def add_raw(parser: argparse.ArgumentParser) -> None:
    """Add the flags that describe a raw source."""
    group = parser.add_argument_group("a raw source")
    group.add_argument("--shape", type=lengths, metavar="A,B,C", help="slowest axis first")
    group.add_argument(
        "--dtype", metavar="TYPE", help="such as f4, uint16, or '>f8' for big-endian"
    )


def add_scratch(group: Any, purpose: str, default: str) -> None:
    """Add the flag that names a folder for a sort's files."""
    group.add_argument(
        "--scratch",
        metavar="FOLDER",
        help=f"where to {purpose}, within reach of all workers (default: {default})",
    )


def add_blocks(parser: argparse.ArgumentParser) -> None:
    """Add the flag that labels the blocks of a snapshot in Gadget's format 1."""
    parser.add_argument_group("a snapshot in Gadget's format 1").add_argument(
        "--blocks",
        metavar="LABELS",
        help="all its blocks in their order, such as POS,VEL,ID,MASS,U,RHO,NE,NH,HSML; a label "
        "may have its types of particle, as in AGE:4+5 (default: name those that are certain)",
    )


def add_coding(group: Any) -> None:
    """Add the flags for the mode, and for the values to keep exact."""
    group.add_argument(
        "--keep",
        type=float,
        action="append",
        default=[],
        metavar="VALUE",
        help="keep this value, such as a fill value, exact and out of the range; may be repeated",
    )
    group.add_argument(
        "--mode",
        type=str.lower,
        choices=MODES,
        help="dense gives the same values, smaller and slower; archive is smallest, for a store "
        "that is never written to again (default: fast)",
    )


def add_zarr_format(group: Any) -> None:
    """Add the flag that chooses Zarr format 2 or 3."""
    group.add_argument(
        "--zarr-format", type=int, choices=(2, 3), default=3, help="2 has no shards (default: 3)"
    )


def add_device(group: Any) -> None:
    """Add the flag that chooses the CPU or the GPUs."""
    group.add_argument(
        "--device",
        type=str.lower,
        choices=DEVICES,
        help="where to work (default: the GPUs if there are any, unless the job is small)",
    )


def add_cluster(group: Any) -> None:
    """Add the flags that choose the workers: local, of a running cluster, or launched."""
    where = group.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, metavar="N", help="worker processes (default: one a core, or a GPU)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS|FILE", help="use this running Dask cluster")
    where.add_argument(
        "--launch",
        metavar="COMMAND",
        help="start a scheduler with TLS here, and its workers by a command such as "
        "'srun dask cuda worker'",
    )
    group.add_argument("--interface", metavar="NAME", help="the network for --launch, such as ib0")


def add_json(group: Any) -> None:
    """Add the flag that prints the result as JSON."""
    group.add_argument("--json", action="store_true", help="print the result as JSON")


def client_of(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[Any]:
    """Return a context that gives the Dask client that the flags select, or None for local work."""
    from gpuzarr.cluster.clients import connected
    from gpuzarr.cluster.launchers.command import launched

    if arguments.interface and arguments.launch is None:
        raise UsageError("--interface is for the cluster that --launch starts")
    if arguments.launch is not None and not getattr(arguments, "dry_run", False):
        return launched(
            arguments.launch, arguments.interface, getattr(arguments, "dashboard", None)
        )
    return connected(arguments.scheduler) if arguments.scheduler else contextlib.nullcontext()


def show(result: Any, arguments: argparse.Namespace) -> None:
    """Print a command's result as text or JSON, with flags for the settings that it names."""
    result = reworded(result, arguments.spell)
    print(json.dumps(result.to_dict(), indent=2) if arguments.json else fitted(result))
