"""Builds CUDA source for the CPU, and launches its kernels."""

import ctypes
import os
import re
from functools import cache
from pathlib import Path

from gpuzarr.backends.cuda.modules import FAST_SOURCES
from tests.support.toolchain import BUILD, CODECS, SANITIZERS, build, sources_in

HERE = Path(__file__).parent
SCHEDULES = ("lowest first", "highest first", "shuffled")
# Names the modules whose kernels are to run under sanitizers. Tests of any others then skip.
SANITIZE = "GPUZARR_TEST_SANITIZE"
_FLAGS = ("-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing")


class LaunchError(RuntimeError):
    pass


@cache
def _scheduler(sanitize):
    """Return the object file that all modules link. Much of a launch's time is spent in it."""
    arguments = ["-c", "-O2", *_FLAGS, *SANITIZERS * sanitize, HERE / "scheduler.cpp"]
    return build("scheduler", arguments, sources=sources_in(HERE))


def library_path(module, codecs=CODECS, folder=BUILD, *, sanitize=False):
    """Build a module, or for "kernels-F32" all that the fast mode has for that type."""
    stem, _, element = module.partition("-")
    files = [codecs / "cuda" / f"{s}.cu" for s in (FAST_SOURCES if stem == "kernels" else [stem])]
    names = re.findall(
        r"__global__ void(?:\s+__launch_bounds__\(.*?\))?\s+(\w+)\(",
        "".join(file.read_text() for file in files),
    )
    arguments = [
        *("-shared", "-Og", *_FLAGS),
        # The sanitized build takes the paths for GPUs before sm_80, so that both kinds are run.
        *([*SANITIZERS, "-D__CUDA_ARCH__=750"] if sanitize else ["-D__CUDA_ARCH__=900"]),
        "-DGPUZARR_INLINE=inline",  # which halves the time to build it
        f"-DGPUZARR_ELEMENT={element}",
        *(f"-include{file}" for file in (HERE / "intrinsics.h", *files)),
        "-DSIMT_KERNELS=" + " ".join(f"SIMT_KERNEL({name})" for name in names),
        HERE / "driver.cpp",
        _scheduler(sanitize),
    ]
    sources = sources_in(HERE, codecs / "common", codecs / "cuda")
    return build(f"emulated-{module}", arguments, sources=sources, folder=folder)


def stand_in_cubin(module, arch):
    """Takes the place of `cached_cubin`, and names the library that has the module.

    The fast mode's modules share one, as most of a library's build is the same for each.
    """
    stem, _, element = module.partition("-")
    return (f"kernels-{element}" if stem in FAST_SOURCES else module).encode()


@cache
def load(module, codecs=CODECS, folder=BUILD):
    sanitize = SANITIZE in os.environ
    if sanitize and module not in os.environ[SANITIZE].split():
        import pytest  # slow to import, in each worker process that stands in for a GPU's

        pytest.skip(f"{module} was not built with the sanitizers")
    # PyDLL holds the GIL, and so runs one launch at a time.
    library = ctypes.PyDLL(library_path(module, codecs, folder, sanitize=sanitize))
    library.simt_launch.restype = ctypes.c_char_p
    return library


def launch(library, kernel, blocks, threads, arguments, schedule="shuffled", seed=1):
    """`arguments` has the bytes of each."""
    count = len(arguments)
    values = (ctypes.c_char_p * count)(*arguments)
    sizes = (ctypes.c_size_t * count)(*map(len, arguments))
    failure = library.simt_launch(
        kernel.encode(), *blocks, threads, count, values, sizes, SCHEDULES.index(schedule), seed
    )
    if failure:
        raise LaunchError(f"{kernel}: {failure.decode()}")
