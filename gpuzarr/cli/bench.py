"""Measure ratio, speed and error on this machine, beside each other compressor that is installed.

With no FILES, it makes synthetic fields, and also times the pipeline and plain Zarr.
"""

from __future__ import annotations

import argparse
import json
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuzarr.cli import options
from gpuzarr.errors import DeviceError, JobError, UsageError, os_errors
from gpuzarr.format.settings import MODES, check_count, check_settings
from gpuzarr.messages import reworded
from gpuzarr.text import facts, fitted, json_of

if TYPE_CHECKING:
    from gpuzarr.bench.request import Request

SUMMARY = "measure ratio and speed beside other compressors"

_WITH_FILES = ("codec", "gpu")
_ON_FILES = (*_WITH_FILES, "hdf5")
_BY_DEFAULT = (*_WITH_FILES, "pipeline", "zarr")
_ON_GPU = ("gpu", "job")
_PARTS = (
    *_BY_DEFAULT,
    "hdf5",
    *("job", "simulation", "corners", "threads", "chunks", "startup", "regions", "memory"),
)
_MODULES = {"zarr": "plain_zarr"}
_LEAST_MIB, _MOST_MIB = 1 / 16, 1 << 20
_MOST_THREADS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr bench` to its parser."""
    parser.add_argument("files", nargs="*", metavar="FILES", help=options.SOURCE_HELP)
    what = parser.add_argument_group("what to measure")
    what.add_argument(
        "--parts",
        type=_part_names,
        metavar="A,B",
        help=f"of {', '.join(_PARTS)}; or all (default: the first four, or with FILES two)",
    )
    what.add_argument(
        "--range-error",
        type=float,
        action="append",
        default=[],
        metavar="E",
        help="a bound, as a share of the range; may be repeated (default: 1e-2, 1e-3 and 1e-4, "
        "and for gpu and hdf5 1e-3)",
    )
    what.add_argument(
        "--mode", type=str.lower, choices=MODES, help="this mode alone (default: fast and dense)"
    )
    what.add_argument(
        "--keep",
        type=float,
        action="append",
        default=[],
        metavar="VALUE",
        help="a fill value that FILES do not declare; may be repeated",
    )
    what.add_argument(
        "--size",
        type=float,
        metavar="MIB",
        help="of each synthetic array, and the most to take of one in FILES (default: by part)",
    )
    what.add_argument(
        "--threads", type=int, default=1, metavar="N", help="for each contender (default: 1)"
    )
    what.add_argument(
        "--rounds", type=int, default=5, metavar="N", help="to take the median of (default: 5)"
    )
    what.add_argument("--scratch", metavar="FOLDER", help="where to write the temporary files")
    results = parser.add_argument_group("the results")
    options.add_json(results)
    results.add_argument("--output", metavar="FILE.json", help="also write that JSON to a file")
    results.add_argument("--plot", metavar="FILE.png", help="draw ratio against speed")
    results.add_argument(
        "--trace", metavar="FILE.json", help="keep the simulation's last trace, for Perfetto"
    )
    options.add_raw(parser)
    options.add_blocks(parser)


def run(arguments: argparse.Namespace) -> int:
    """Measure each chosen part, print or save the results, and return the exit status."""
    from gpuzarr.bench.machine import this_machine

    def show(section: object) -> None:
        if not arguments.json:
            print(fitted(section), end="\n\n", flush=True)

    names = arguments.parts or (_WITH_FILES if arguments.files else _BY_DEFAULT)
    _check(arguments, names)
    request, machine = _request(arguments), this_machine()
    skipped = {}
    if (on_gpu := [name for name in names if name in _ON_GPU]) and (reason := _lack_of_gpu()):
        if len(on_gpu) == len(names):
            raise DeviceError(reason)
        skipped = dict.fromkeys(on_gpu, reason)

    show(machine)
    parts: dict[str, list[Any]] = {name: [] for name in names if name not in skipped}
    for name, tables in parts.items():
        try:
            for table in import_module(f"gpuzarr.bench.parts.{_MODULES.get(name, name)}").measure(
                request
            ):
                tables.append(reworded(table, arguments.spell))
                show(tables[-1])
        except MemoryError as error:
            raise JobError(f"the part {name} ran out of memory: give a smaller --size") from error

    settings = {"rounds": request.rounds, "threads": request.threads}
    results = {"machine": machine, **settings, "parts": parts, "skipped": skipped}
    as_json = json.dumps(json_of(results), indent=2)
    closing = [("times", f"medians of {request.rounds}, after a round to warm up")]
    closing += [("skipped", f"{name}: {reason}") for name, reason in skipped.items()]
    print(as_json if arguments.json else facts(closing))
    if arguments.output:
        with os_errors(f"cannot write {arguments.output}"):
            Path(arguments.output).write_text(as_json + "\n")
    if arguments.plot:
        from gpuzarr.bench.plot import draw

        draw(arguments.plot, parts["codec"], machine.processor)
    return 0


def _part_names(text: str) -> tuple[str, ...]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in (*_PARTS, "all")]:
        raise argparse.ArgumentTypeError(
            f"{unknown[0]!r} is no part: choose from {', '.join(_PARTS)}, or all"
        )
    return tuple(name for name in _PARTS if name in names or "all" in names)


def _check(arguments: argparse.Namespace, names: tuple[str, ...]) -> None:
    """Refuse wrong arguments, before minutes go into measuring."""
    check_count("--rounds", arguments.rounds)
    if not 1 <= arguments.threads <= _MOST_THREADS:
        raise UsageError(f"--threads must be from 1 to {_MOST_THREADS}, not {arguments.threads}")
    if arguments.size is not None and not _LEAST_MIB <= arguments.size <= _MOST_MIB:
        raise UsageError(
            f"--size is in MiB, from {_LEAST_MIB} to {_MOST_MIB}, not {arguments.size:g}"
        )
    if wrong := [error for error in arguments.range_error if not 0 < error < 1]:
        raise UsageError(f"--range-error must lie between 0 and 1, not {wrong[0]:g}")
    if (arguments.files or arguments.range_error) and not set(names) & set(_ON_FILES):
        given = "FILES are" if arguments.files else "--range-error is"
        raise UsageError(f"{given} for the parts codec, gpu and hdf5: add one to --parts")
    described = arguments.keep or arguments.shape or arguments.dtype or arguments.blocks
    if described and not arguments.files:
        raise UsageError("--blocks, --keep, --shape and --dtype describe FILES, and none was given")
    if arguments.scratch and not Path(arguments.scratch).is_dir():
        raise UsageError(f"--scratch must be an existing folder, which {arguments.scratch} is not")
    if arguments.output is not None:
        path = Path(arguments.output)
        if path.suffix.lower() != ".json" or path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"--output {path} must be a .json file in an existing folder")
    if arguments.trace is not None:
        from gpuzarr.profiling.profiler import check_profile_file

        if "simulation" not in names:
            raise UsageError("--trace is for the part simulation: add that to --parts")
        check_profile_file(arguments.trace, [])
    if arguments.plot is not None:
        from gpuzarr.pipelines.verification.plot import check_plot

        if "codec" not in names:
            raise UsageError("--plot draws the part codec: add that to --parts")
        check_plot(arguments.plot, [])


def _request(arguments: argparse.Namespace) -> Request:
    from gpuzarr.bench.request import Request

    nbytes = int(arguments.size * 2**20) if arguments.size else None
    keep, samples = check_settings(keep=arguments.keep).keep, []
    for file in arguments.files:
        from gpuzarr.bench.reading import samples_of
        from gpuzarr.sources.opening import open_source
        from gpuzarr.storage.locations import check_apart

        source = open_source(
            file, shape=arguments.shape, dtype=arguments.dtype, blocks=arguments.blocks
        )
        for output in filter(None, (arguments.output, arguments.plot)):
            check_apart(str(Path(output).resolve()), source.places)
        samples += samples_of(source, keep, nbytes)
    return Request(
        rounds=arguments.rounds,
        threads=arguments.threads,
        nbytes=nbytes,
        mode=arguments.mode,
        range_errors=tuple(sorted(set(arguments.range_error), reverse=True)),
        samples=tuple(samples),
        scratch=arguments.scratch,
        trace=arguments.trace,
    )


def _lack_of_gpu() -> str | None:
    """Return why no GPU can be used, or None if one can."""
    from gpuzarr.backends.cuda.gpu import NoGpuError, gpu_count

    try:
        gpu_count()
    except NoGpuError as error:
        return f"{error.message}: {error.repair}"  # the CPU is no remedy here
    return None
