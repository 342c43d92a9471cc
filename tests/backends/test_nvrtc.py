"""The shipped CUDA source, built with the shipped options. NVRTC needs no GPU."""

import hashlib
import re
import sys
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.cuda import compile as compiler
from gpuzarr.backends.cuda.modules import FAST_SOURCES, module_of
from gpuzarr.cluster import allreduce
from gpuzarr.pipelines.measures.comparison import ErrorStats
from tests.benchmarks import instruction_count
from tests.benchmarks.sass.listing import disassemble
from tests.cluster.collectives.threads import on_ranks
from tests.support import awkward
from tests.support.plans import KERNEL_ELEMENTS
from tests.support.toolchain import CODECS, sources_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is for Linux")

KERNELS = {
    **{source: set(kernels) for source, kernels in FAST_SOURCES.items()},
    "dense": {"stage_tiles", "fit_spans", "code_spans", "open_spans", "restore_tiles"},
}

COMPARISON = {"compare_values", "combine_blocks"}


@cache
def build(module, arch):
    # NVRTC's own cache would skip the assembler, and so its report.
    return compiler.compile_kernels(module, arch, "--ptxas-options=-v", "--no-cache")


def ptx_of(kernel):
    """The parameters and body of a kernel, for float32."""
    code = build("compare" if kernel in COMPARISON else module_of(kernel, "F32"), "sm_90").ptx
    return code.split(f".entry {kernel}")[1].split(".entry")[0]


# All types on all architectures take eight minutes of one core. They are built whenever the
# sources, options or compiler are not those of this record, and otherwise one is.
RECORD = Path(__file__).with_name("nvrtc_passed.txt")
FEW = [("F32", "sm_90")]
ALL = [("F32", "sm_75"), *product(KERNEL_ELEMENTS, ("sm_80", "sm_90", "sm_100"))]


def digest():
    paths = sorted(sources_in(CODECS / "common", CODECS / "cuda"))
    version = sys.platform == "linux" and compiler._nvrtc("Version")
    parts = [repr((compiler.OPTIONS, version, ALL)).encode(), *map(Path.read_bytes, paths)]
    return hashlib.sha256(b"".join(parts)).hexdigest()


IS_RECORDED = RECORD.read_text().strip() == digest()


def test_the_record_is_that_of_these_sources():
    assert IS_RECORDED, f"once all other tests pass, put {digest()} in {RECORD.name}"


@pytest.mark.parametrize("source", KERNELS)
@pytest.mark.parametrize(("element", "arch"), FEW if IS_RECORDED else ALL)
def test_kernels_build_with_no_spills_or_stack_or_fused_arithmetic(source, element, arch):
    found = arithmetic_of_sound_build(f"{source}-{element}", arch, KERNELS[source])
    if element[0] not in "IU" and source != "decoder":
        assert {"add.rn", "mul.rn"} <= found
    elif element[0] in "FB":  # a decoder only multiplies, and under a pointwise bound not even that
        assert "mul.rn" in found


@pytest.mark.parametrize("arch", ["sm_90"] if IS_RECORDED else sorted({arch for _, arch in ALL}))
def test_the_comparison_builds_with_no_spills_or_stack_or_fused_arithmetic(arch):
    found = arithmetic_of_sound_build("compare", arch, COMPARISON)
    assert {"add.rn", "mul.rn", "div.rn"} <= found


def arithmetic_of_sound_build(module, arch, kernels):
    cubin, code, log = build(module, arch)
    assert cubin.startswith(b"\x7fELF")
    pattern = r"properties for (\w+)\n.*?(\d+) bytes stack.*?(\d+) bytes spill.*?(\d+) bytes spill"
    usage = {name: sizes for name, *sizes in re.findall(pattern, log)}
    assert usage == {name: ["0", "0", "0"] for name in kernels}
    assert "warning" not in log

    operations = set(re.findall(r"\b((?:add|sub|mul|mad|fma|div|rcp)\.[\w.]*f(?:32|64))\b", code))
    # With .rn spelt out, the assembler may not fuse a multiplication and an addition either.
    found = {name.rsplit(".", 1)[0] for name in operations}
    assert found <= {"add.rn", "sub.rn", "mul.rn", "div.rn", "rcp.rn"}
    assert ".ftz" not in code
    return found


@pytest.mark.parametrize(("kernel", "access"), [("encode_tiles", "ld"), ("decode_tiles", "st")])
def test_float32_moves_16_bytes_at_a_time(kernel, access):
    assert re.search(rf"{access}\.global(\.nc|\.wb)?\.v4\.[buf]32", ptx_of(kernel))


def test_the_machine_code_gives_the_cpus_bytes_in_few_instructions():
    array = instruction_count.CASES["3-D"]
    kernels_of = cache(lambda module: disassemble(build(module, "sm_90").cubin))
    encoding, decoding = instruction_count.issued_instructions(array, kernels_of)
    assert instruction_count.per_value(encoding, array) < 50
    assert instruction_count.per_value(decoding, array) < 36
    assert {"128" in i.flags for i, _ in decoding if i.name == "STG"} == {True}


def test_launch_arguments_have_the_types_of_the_ptx_parameters(emulated):
    for mode in ("fast", "dense"):
        array = emulated.asarray(awkward.field())
        gpuzarr.decompress(gpuzarr.compress(array, range_error=0.01, mode=mode))
    _ = gpuzarr.CompressedArray(array, abs_error=1) + gpuzarr.CompressedArray(array, abs_error=1)
    on_ranks(1, lambda comm: allreduce(array, comm, abs_error=1))
    ErrorStats(0.1).add(array, array, ())
    launched = {kernel: arguments for kernel, _, arguments in emulated.machine.launches}
    assert set(launched) == COMPARISON.union(*KERNELS.values())
    for kernel, arguments in launched.items():
        declared = []
        for parameter in re.match(r"\((.*?)\)", ptx_of(kernel), re.DOTALL)[1].split(","):
            if size := re.search(r"\.b8 \w+\[(\d+)\]", parameter):
                declared.append(np.dtype(f"V{size[1]}"))
            else:
                bits = re.search(r"\.([usf]\d+) ", parameter)[1]
                declared.append({"u32": np.dtype("u4"), "u64": "pointer"}[bits])
        assert list(map(str, arguments)) == list(map(str, declared)), kernel


def test_an_architecture_that_nvrtc_lacks_is_a_clear_error():
    with pytest.raises(gpuzarr.GPUZarrError, match="do not build for sm_20"):
        compiler.compile_kernels("encoder-F32", "sm_20")
