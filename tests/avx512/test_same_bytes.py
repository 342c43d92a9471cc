"""The AVX-512 coder of dense planes, run by Bochs, gives the bytes of this machine's own kernels.

It is for x86-64 machines that lack AVX-512. It needs Debian's bochs, bochs-term, bochsbios and
vgabios, and GPUZARR_TEST_AVX512=1.
"""

import os
import re
import subprocess

import numpy as np
import pytest

import gpuzarr
from gpuzarr.format.header import read_header
from tests.support.cases import CORPUS, corpus_case
from tests.support.toolchain import CODECS, ROOT, build, sources_in

pytestmark = pytest.mark.skipif(
    "GPUZARR_TEST_AVX512" not in os.environ, reason="set GPUZARR_TEST_AVX512=1"
)

HERE = ROOT / "tests" / "avx512"
PROGRAM_BYTES = 3 << 20
CYLINDER_BYTES = 16 * 63 * 512
MACHINE = """
cpu: model=corei7_icelake_u, ips=2000000, reset_on_triple_fault=0
megs: 128
ata0-master: type=disk, path=disk
boot: disk
display_library: term
sound: driver=dummy
port_e9_hack: enabled=1
panic: action=fatal
log: log
"""


def flags_of(name):
    """Return the flags with which a wheel's instruction set is compiled."""
    text = (ROOT / "CMakeLists.txt").read_text()
    options = re.findall(r"compile_options\((.*)\)", text) + re.findall(
        rf"\({name} ([^)]*)\)", text
    )
    flags = [flag for flag in " ".join(options).split() if flag.startswith("-")]
    bare = ["-fno-pie", "-fno-stack-protector", "-fno-exceptions", "-U_FORTIFY_SOURCE"]
    return [*flags, *bare, f"-DGPUZARR_ISA={name}", f'-DGPUZARR_ISA_NAME="{name}"']


@pytest.fixture(scope="module")
def program():
    sources = [HERE / "round_trip.cpp", *sources_in(CODECS / "common", CODECS / "cpu")]
    wide = CODECS / "cpu" / "wide_planes.cpp"
    coder = build("avx512-planes", ["-c", *flags_of("avx512"), wide], sources=sources)
    link = ["-static", "-nostdlib", "-Wl,-Ttext-segment=0x100000"]
    arguments = [*flags_of("avx2"), "-O1", *link, HERE / "round_trip.cpp", coder]
    return build("avx512", arguments, sources=sources).read_bytes()


def run_in_bochs(program, cases, folder):
    """Return the program's letter for each case."""
    image = program.ljust(PROGRAM_BYTES, b"\0")
    for array, settings in cases:
        stream = gpuzarr.compress(array, **settings, mode="dense")
        header = read_header(lambda count, stream=stream: stream[:count], len(stream))
        image += header.plan + array.tobytes() + stream[len(header.encoded) :]
        image += gpuzarr.decompress(stream).tobytes()
    sectors = len(image) // 512 + 4
    link = ["-nostdlib", "-static", "-Wl,-Ttext=0x7c00,--oformat=binary,--build-id=none"]
    arguments = [*link, f"-DSECTORS={sectors}", HERE / "boot.S"]
    image = build("boot", arguments, sources=[HERE / "boot.S"], folder=folder).read_bytes() + image
    (folder / "disk").write_bytes(image + bytes(CYLINDER_BYTES + -len(image) % CYLINDER_BYTES))
    (folder / "machine").write_text(MACHINE)
    done = subprocess.run(
        ["bochs", "-q", "-f", "machine"],
        cwd=folder,
        env={**os.environ, "TERM": "vt100"},
        input=b"continue\nquit\n",
        capture_output=True,
        timeout=600,
    )
    found = re.search(rb"cases:(\w*)\.", done.stdout)
    assert found, (done.stdout[-500:], done.stderr[-500:], (folder / "log").read_text()[-2000:])
    return found[1].decode()


def test_ragged_masked_and_wild_spans(program, tmp_path):
    rng = np.random.default_rng(0)
    cases = []
    for shape in [(70_001,), (301, 333), (19, 61, 83)]:
        walk = rng.normal(size=shape).cumsum(-1)
        spiked = walk * np.where(rng.random(shape) < 0.01, 1e7, 1)
        masked = np.where(rng.random(shape) < 0.1, np.nan, walk)
        cases += [
            (masked.astype("f4"), {"abs_error": 0.05}),
            (walk.astype("f4") + 1000, {"lossless": True}),
            (spiked, {"abs_error": 1e-3}),
        ]
    assert run_in_bochs(program, cases, tmp_path) == "S" * len(cases)


def test_real_data(program, corpus, tmp_path):
    cases = [corpus_case(corpus, name, 1e-3) for name in CORPUS]
    assert run_in_bochs(program, cases, tmp_path) == "S" * len(cases)
