"""Builds the fuzzer of the C interface with ASan and UBSan, seeds it with streams, and runs it.

    python -m tests.fuzz.library -max_total_time=600

Arguments go to libFuzzer. An input that fails is left in build/tests.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import gpuzarr
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from tests.archive.fields import holed, in_bricks, smooth
from tests.format.small_tiles import compress_in_tiles
from tests.fuzz.run import CLANG, KERNEL_SOURCES, build_kernels
from tests.support.cases import INTEGER_TYPES
from tests.support.toolchain import BUILD, CODECS, SANITIZERS, build, sources_in

REPAIRS, ENCODES_AGAIN = 1, 2
SHAPES = [(130,), (6, 19), (3, 5, 9), (200, 2), (2, 3, 1, 4, 5)]
BOUNDS = [{"abs_error": 0.3}, {"pointwise_error": 0.05}]


def build_fuzzer(level):
    """The portable kernels are the build that tests/fuzz/run.py shares."""
    target = Path(__file__).with_suffix(".cpp")
    flags = ["-fsanitize=fuzzer", *SANITIZERS, level, '-DGPUZARR_VERSION=""']
    flags += ["-DGPUZARR_INLINE=inline"] * (level == "-O0")
    return build(
        "library-fuzzer",
        [*flags, target, build_kernels("portable", level)],
        sources=[*KERNEL_SOURCES, *sources_in(CODECS / "stream", CODECS / "library"), target],
        compiler=[CLANG],
    )


def seed_streams():
    """They are short, so that most mutations fall on a header, an index or a brick's head."""
    for number, dtype in enumerate(["f2", "f4", "f8", ml_dtypes.bfloat16, "c8", "c16"]):
        for place, shape in enumerate(SHAPES):
            array, mode = holed(shape).astype(dtype), ("fast", "dense")[(number + place) % 2]
            extras = {"keep": [-1000, 2], "limits": (-3, 9)} if place % 2 else {}
            yield in_bricks(array, **BOUNDS[number % 2], **extras)
            yield gpuzarr.compress(array, **BOUNDS[place // 2 % 2], **extras, mode=mode)
        yield gpuzarr.compress(holed((6, 19)).astype(dtype), abs_error=0.5, pointwise_error=0.1)
    for dtype in INTEGER_TYPES:
        yield gpuzarr.compress((smooth((6, 19)) // 1 * 4).astype(dtype))
    for mode in ("fast", "dense"):
        yield compress_in_tiles(smooth((22, 41)), (1, 4, 8), abs_error=1, mode=mode)
        yield gpuzarr.compress(np.zeros((3, 0, 2), ">f8"), lossless=True, mode=mode)
        yield gpuzarr.compress(np.float32(1.5), abs_error=1, mode=mode)
        header = make_header((3, 5, 9), np.dtype("f4"), Settings(0.1, mode=mode), transposed=True)
        yield CpuBackend(1).encode(header, [smooth((3, 5, 9))])[0]


def fuzz(*options, level="-O1", **run_options):
    """The options go to libFuzzer. -O0 builds several times as fast, which suits a short run."""
    fuzzer, rng = build_fuzzer(level), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for number, stream in enumerate(seed_streams()):
            flags = REPAIRS * (number % 19 > 0) | ENCODES_AGAIN * (number % 5 == 0)
            Path(folder, str(number)).write_bytes(bytes([flags]) + rng.bytes(7) + stream)
        limits = ["-timeout=20", "-malloc_limit_mb=64", f"-artifact_prefix={BUILD}/"]
        return subprocess.run([fuzzer, *limits, *options, folder], **run_options)


if __name__ == "__main__":
    sys.exit(fuzz(*sys.argv[1:]).returncode)
