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
from pathlib import Path

import numpy as np

import gpuzarr
from gpuzarr.backends.plan import KERNEL_ELEMENTS
from gpuzarr.format.header import read_header
from tests.cases import FLOAT_TYPES, INTEGER_TYPES, random_case
from tests.toolchain import BUILD, CODECS, SANITIZERS, build, sources_in

CLANG = shutil.which("clang++")


def has_libfuzzer():
    if CLANG is None:
        return False
    source = 'extern "C" int LLVMFuzzerTestOneInput(const char*, unsigned long) { return 0; }'
    with tempfile.TemporaryDirectory() as folder:
        command = [CLANG, "-fsanitize=fuzzer,address", "-x", "c++", "-", "-o", f"{folder}/probe"]
        return subprocess.run(command, input=source, capture_output=True, text=True).returncode == 0


def build_fuzzer():
    here = Path(__file__).parent
    common = {"sources": sources_in(CODECS / "common", CODECS / "cpu", here), "compiler": [CLANG]}
    sets = {"portable": []}
    if platform.machine() == "x86_64":
        sets["avx2"] = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
    flags = ["-O1", *SANITIZERS, "-fno-sanitize-coverage=trace-cmp"]
    objects = [
        build(
            f"fuzzed-{name}",
            [
                "-c",
                "-fsanitize=fuzzer-no-link",
                *flags,
                *extra,
                f"-DGPUZARR_ISA={name}",
                f'-DGPUZARR_ISA_NAME="{name}"',
                CODECS / "cpu" / "kernels.cpp",
            ],
            **common,
        )
        for name, extra in sets.items()
    ]
    defines = ["-DGPUZARR_HAS_AVX2"] if "avx2" in sets else []
    sources = [here / "decoder.cpp", CODECS / "cpu" / "body.cpp"]
    return build("fuzzer", ["-fsanitize=fuzzer", *flags, *defines, *sources, *objects], **common)


def as_inputs(stream):
    """The stream in the two forms that decoder.cpp takes: to be sealed there, and as it is."""
    header = read_header(lambda count: stream[:count], len(stream))
    body = stream[len(header.encoded) :]
    tiles, start = b"", 4 * header.index_words
    for length in np.frombuffer(body, "<u2", header.tile_count).tolist():
        tiles += struct.pack("<H", length - 1) + body[start : start + 4 * (length - 1)]
        start += 4 * length
    element = KERNEL_ELEMENTS.index(header.element.kernel)
    geometry = struct.pack("<7Hf", *header.view, *header.tiling.tile_shape, header.step)
    return bytes([element, 1]) + geometry + tiles, bytes([element, 0]) + geometry + body


def write_seeds(folder):
    for dtype in FLOAT_TYPES + INTEGER_TYPES:
        for seed in range(40 if dtype in FLOAT_TYPES else 5):
            array, settings = random_case(dtype, seed)
            side = round((5000 if seed % 10 == 0 else 400) ** (1 / array.ndim))
            sealed, plain = as_inputs(
                gpuzarr.compress(array[(slice(side),) * array.ndim], **settings)
            )
            (folder / f"{dtype}-{seed}").write_bytes(sealed if seed else plain)


def fuzz(*options, **run_options):
    fuzzer = build_fuzzer()
    with tempfile.TemporaryDirectory() as folder:
        write_seeds(Path(folder))
        limits = ["-timeout=20", "-malloc_limit_mb=64", f"-artifact_prefix={BUILD}/"]
        return subprocess.run([fuzzer, *limits, *options, folder], **run_options)


if __name__ == "__main__":
    sys.exit(fuzz(*sys.argv[1:]).returncode)
