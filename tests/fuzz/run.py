"""Builds the fuzzer with ASan and UBSan, seeds it with real streams, and runs it.

    python -m tests.fuzz.run -max_total_time=600

Arguments go to libFuzzer. An input that fails is left in build/tests.
"""

import platform
import shutil
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np

import gpuzarr
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.format.header import make_header, read_header
from gpuzarr.format.settings import Settings
from tests.format.small_tiles import compress_in_tiles
from tests.reference.decoder import layout
from tests.support import rounded
from tests.support.awkward import field
from tests.support.cases import FLOAT_TYPES, INTEGER_TYPES, random_case
from tests.support.plans import KERNEL_ELEMENTS, plan_of
from tests.support.toolchain import BUILD, CODECS, SANITIZERS, build, sources_in

SEALED, DENSE, STEPS = 1, 2, 4

CLANG = shutil.which("clang++")
FLAGS = [*SANITIZERS, "-fno-sanitize-coverage=trace-cmp"]
# Ranking the inputs by their rare features, and naming the functions reached, would take longer
# than a short run's inputs do.
SHORT_RUN = "-seed=1", "-entropic=0", "-print_funcs=0"
KERNEL_SOURCES = sources_in(CODECS / "common", CODECS / "cpu")
INSTRUCTION_SETS = {"portable": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]


def has_libfuzzer():
    if CLANG is None:
        return False
    source = 'extern "C" int LLVMFuzzerTestOneInput(const char*, unsigned long) { return 0; }'
    with tempfile.TemporaryDirectory() as folder:
        command = [CLANG, "-fsanitize=fuzzer,address", "-x", "c++", "-", "-o", f"{folder}/probe"]
        return subprocess.run(command, input=source, capture_output=True, text=True).returncode == 0


def build_kernels(name, level):
    """Build one instruction set as a library, which keeps its own copy of each inline function."""
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", level, "-fsanitize=fuzzer-no-link"]
    flags += [*FLAGS, *INSTRUCTION_SETS[name]]
    flags += ["-DGPUZARR_INLINE=inline"] * (level == "-O0")  # which halves the time to build it
    flags += [f"-DGPUZARR_ISA={name}", f'-DGPUZARR_ISA_NAME="{name}"']
    source = CODECS / "cpu" / "kernels.cpp"
    return build(f"fuzzed-{name}", [*flags, source], sources=KERNEL_SOURCES, compiler=[CLANG])


def build_fuzzer(level):
    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(lambda name: build_kernels(name, level), INSTRUCTION_SETS))
    defines = ["-DGPUZARR_HAS_AVX2"] if "avx2" in INSTRUCTION_SETS else []
    target = Path(__file__).with_name("decoder.cpp")
    return build(
        "fuzzer",
        ["-fsanitize=fuzzer", *FLAGS, *defines, target, CODECS / "cpu" / "body.cpp", *objects],
        sources=[*KERNEL_SOURCES, target],
        compiler=[CLANG],
    )


def as_inputs(stream):
    """The stream in the two forms that decoder.cpp takes: to be sealed there, and as it is."""
    header = read_header(lambda count: stream[:count], len(stream))
    parsed = layout(stream)
    pieces = {tile.offset: tile for tile in parsed.tiles}
    for span in parsed.dense_spans:
        for stub in span.stubs:
            pieces.pop(stub.offset, None)
        pieces[span.offset] = span
    unsealed = b"".join(
        struct.pack("<H", piece.words - 1) + stream[offset : offset + 4 * (piece.words - 1)]
        for offset, piece in sorted(pieces.items())
    )
    element, flags = KERNEL_ELEMENTS.index(header.kernel), DENSE * (header.mode == "dense")
    geometry = struct.pack("<7Hd", *header.view, *header.tiling.tile_shape, header.step)
    flags |= STEPS * header.has_steps
    floor = plan_of(header)
    seam = min(floor.seam_code, 2**22 - 1), floor.seam_steps % 2**32
    geometry += struct.pack("<f2I4x", min(floor.floor_step, 1e37), *seam)
    return (
        bytes([element, flags | SEALED]) + geometry + unsealed,
        bytes([element, flags]) + geometry + stream[len(header.encoded) :],
    )


def seed_streams():
    for dtype in FLOAT_TYPES + INTEGER_TYPES:
        for seed in range(40 if dtype in FLOAT_TYPES else 6):
            array, settings = random_case(dtype, seed)
            side = round((5000 if seed % 10 == 0 else 400) ** (1 / array.ndim))
            array = array[(slice(side),) * array.ndim]
            if dtype == "f4" and seed % 5 == 1:
                array = array.astype(ml_dtypes.bfloat16)
            if seed % 4 >= 2:
                settings = {"pointwise_error": 0.3 ** (1 + seed % 7)}
            yield gpuzarr.compress(array, **settings, mode="dense" if seed % 3 else "fast")
    # Full spans, spans after the first, and lanes that lack part of the frame.
    for dtype in [*FLOAT_TYPES, ml_dtypes.bfloat16, "i2"]:
        for shape, tile in [((7, 13, 20), (2, 4, 8)), ((22, 29), (1, 4, 8)), ((900,), (1, 1, 24))]:
            for bound in [{"abs_error": 0.1}, {"pointwise_error": 0.05}, {"lossless": True}]:
                yield compress_in_tiles(field(shape, dtype), tile, **bound, mode="dense")
    # Format 2: shifted and stepped tiles, and the grid that has a floor.
    for mode in ("fast", "dense"):
        for array in rounded.arrays((4, 12, 24)).values():
            yield compress_in_tiles(array, (2, 8, 24), lossless=True, mode=mode)
        for dtype in [*FLOAT_TYPES, ml_dtypes.bfloat16]:
            floored = make_header((20, 40), np.dtype(dtype), Settings(0.5, None, 0.05, mode=mode))
            yield CpuBackend(1).encode(floored, [field((20, 40), dtype)])[0]


def write_seeds(folder):
    for number, stream in enumerate(seed_streams()):
        sealed, plain = as_inputs(stream)
        (folder / str(number)).write_bytes(sealed if number % 19 else plain)


def fuzz(*options, level="-O1", **run_options):
    """-O0 builds six times as fast, which suits a short run."""
    fuzzer = build_fuzzer(level)
    with tempfile.TemporaryDirectory() as folder:
        write_seeds(Path(folder))
        limits = ["-timeout=20", "-malloc_limit_mb=64", f"-artifact_prefix={BUILD}/"]
        return subprocess.run([fuzzer, *limits, *options, folder], **run_options)


if __name__ == "__main__":
    sys.exit(fuzz(*sys.argv[1:]).returncode)
