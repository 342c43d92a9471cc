"""Show the back ends that were found, and run the self-test on each, for every type and mode.

Having no GPU is no failure. A back end that fails its test is.
"""

from __future__ import annotations

import argparse
import platform
from collections.abc import Iterator
from itertools import chain

from gpuzarr import __version__
from gpuzarr.backends.cpu import CpuBackend, instruction_sets, usable_cores
from gpuzarr.backends.cuda.gpu import Gpu, NoGpuError, gpu_count
from gpuzarr.backends.protocol import Backend
from gpuzarr.format.header import FORMAT_VERSION
from gpuzarr.format.modes import MODE_BY_NAME

SUMMARY = "show the back ends and test them"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr doctor` to its parser."""
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--require-gpu", action="store_true", help="fail if there is no GPU")
    either.add_argument(
        "--plugin-path",
        action="store_true",
        help="print only the folder of the HDF5 filter, for HDF5_PLUGIN_PATH",
    )


def run(arguments: argparse.Namespace) -> int:
    """Test each back end, and return 1 if one fails or a required GPU is missing."""
    if arguments.plugin_path:
        from gpuzarr.backends.hdf5_plugin import plugin_folder

        print(plugin_folder())
        return 0

    from gpuzarr.backends.cuda.launch import CudaBackend

    _show("gpuzarr", f"{__version__}, stream format {FORMAT_VERSION}")
    system = f"{platform.system()} {platform.machine()}, {usable_cores()} cores"
    _show("system", f"Python {platform.python_version()}, {system}")
    _show("packages", ", ".join(_versions()))
    default = CpuBackend().instruction_set
    passed = [
        _test("cpu", name + " (default)" * (name == default), CpuBackend(None, name))
        for name in instruction_sets()
    ]
    try:
        gpus = [Gpu(index) for index in range(gpu_count())]
    except NoGpuError as error:
        _show("cuda", f"not available: {error.message}")
        _show("", f"to use a GPU, {error.repair}")
        return int(arguments.require_gpu or not all(passed))
    passed += [
        _test(f"cuda {gpu.index}", f"{gpu.name}, {gpu.arch}", CudaBackend(gpu), gpu) for gpu in gpus
    ]
    return int(not all(passed))


def _show(label: str, text: str) -> None:
    print(f"{label:10}{text}", flush=True)


def _test(label: str, name: str, backend: Backend, gpu: Gpu | None = None) -> bool:
    from gpuzarr.backends.cuda.launch import CudaBackend
    from gpuzarr.backends.cuda.modules import modules_for
    from gpuzarr.backends.selftest import find_fault, variants

    try:
        if isinstance(backend, CudaBackend):
            backend.modules.load(
                name
                for element, mode, grid in variants()
                for name in modules_for(grid + element.kernel, MODE_BY_NAME[mode])
            )
        faults = (find_fault(backend, *variant) for variant in variants())
        fault = next(filter(None, chain(faults, _comparison_faults(gpu) if gpu else ())), None)
    except Exception as error:  # ours, CUDA's, and those of CuPy's compiler
        fault = str(error)
    _show(label, f"{name}: self-test {'passed' if fault is None else 'FAILED: ' + fault}")
    return fault is None


def _comparison_faults(gpu: Gpu) -> Iterator[str | None]:
    """Test the kernel with which `verify` compares values, on each type that is installed."""
    from importlib.util import find_spec

    from gpuzarr.backends.cuda.compare import Comparer
    from gpuzarr.format.elements import ELEMENTS
    from gpuzarr.pipelines.measures.comparison import find_fault

    comparer = Comparer(gpu)
    for element in ELEMENTS.values():
        if element.name != "bfloat16" or find_spec("ml_dtypes"):
            yield find_fault(comparer, element)


def _versions() -> list[str]:
    from importlib.metadata import PackageNotFoundError, version

    found = []
    for name in (
        "numpy",
        "zarr",
        "distributed",
        "cupy",
        "cupy-cuda12x",
        "cupy-cuda13x",
        "cuda-bindings",
    ):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            continue
    return found
