"""Builds the fuzzer of the archive mode's kernels with ASan and UBSan, and runs it.

python -m tests.fuzz.pyramid -max_total_time=600
"""

import subprocess
import sys
from pathlib import Path

from tests.fuzz.run import CLANG, FLAGS, KERNEL_SOURCES
from tests.support.toolchain import BUILD, CODECS, build


def fuzz(*options, **run_options):
    """The options go to libFuzzer."""
    target = Path(__file__).with_suffix(".cpp")
    flags = ["-O0", "-fsanitize=fuzzer", *FLAGS, "-DGPUZARR_INLINE=inline"]
    fuzzer = build(
        "pyramid-fuzzer",
        [*flags, target, CODECS / "cpu" / "pyramid.cpp"],
        sources=[*KERNEL_SOURCES, target],
        compiler=[CLANG],
    )
    return subprocess.run([fuzzer, f"-artifact_prefix={BUILD}/", *options], **run_options)


if __name__ == "__main__":
    sys.exit(fuzz(*sys.argv[1:]).returncode)
