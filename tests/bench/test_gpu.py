"""The flow of the GPU part, at a small size. The emulator's events count kernels, not time."""

import ctypes
import sys
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest

import gpuzarr
from gpuzarr.bench import bitcomp
from gpuzarr.bench.parts import gpu
from gpuzarr.bench.request import Request
from gpuzarr.bench.samples import Sample
from gpuzarr.errors import DeviceError

OURS = ["gpuzarr fast", "gpuzarr dense"]


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(gpu, "LEAST_BYTES", 48 << 10)
    monkeypatch.setattr(gpu, "CHUNK_BYTES", 16 << 10)
    monkeypatch.setattr(gpu, "MOCK_CELLS", 16)


def field(dtype):
    return np.random.default_rng(0).normal(size=(90, 63)).cumsum(axis=1).astype(dtype)


def test_a_file_is_repeated_to_the_least_size_and_timed_three_ways(cupy, bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.libnvcomp", None)
    values = field("f4")
    values[:5] = np.nan
    np.save("in.npy", values)
    resident, through = bench("in.npy --parts gpu")["parts"]["gpu"]
    assert [(row["case"], row["contender"]) for row in resident["rows"]] == [
        (case, contender)
        for case in ("one array", "4 chunks of 0.0154 MiB")
        for contender in ("device copy", *OURS)
    ]
    assert [row["contender"] for row in through["rows"]] == ["pinned copy", *OURS]
    assert resident["notes"][-1].startswith("Bitcomp is left out: import of nvidia")

    whole, bound = np.resize(values, (256, 63)), resident["rows"][1]["bound"]
    stream = gpuzarr.compress(whole, abs_error=bound)
    batch = sum(len(gpuzarr.compress(chunk, abs_error=bound)) for chunk in np.split(whole, 4))
    error = np.nanmax(np.abs(gpuzarr.decompress(stream).astype("f8") - whole))
    rows = resident["rows"][1], resident["rows"][4], through["rows"][1]
    assert [row["compressed_nbytes"] for row in rows] == [len(stream), batch, len(stream)]
    assert {(row["nbytes"], row["max_error"]) for row in rows} == {(whole.nbytes, error)}


def test_events_enclose_the_call(emulated):
    assert gpu.event_seconds(lambda: emulated.machine.launches.extend("ab")) == 0.003


def test_a_gpu_that_is_too_small_gets_one_line(emulated):
    emulated.machine.largest_allocation = 1000
    with pytest.raises(DeviceError, match="failed on GPU 0: Out of memory"):
        list(gpu.measure(Request()))


def test_another_version_of_nvcomp_is_not_called(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.libnvcomp", SimpleNamespace(__version__="5.1.0"))
    with pytest.raises(DeviceError, match=r"at version 5\.1\.0; run `pip install"):
        bitcomp.load_library()


class OnTheHost:
    """nvCOMP itself, with its host interface in the place of each call that needs a GPU."""

    def __init__(self, library):
        self._library = library

    def __getattr__(self, name):
        if name.startswith(("bitcompCompress", "bitcompUncompress")):
            name = name.replace("bitcomp", "bitcompHost")
        return getattr(self._library, name)

    def nvcompBatchedBitcompCompressAsync(self, *arguments):  # noqa: N802
        sources, sizes, _, count, _, _, slots, packed_sizes, options, statuses, _ = arguments
        tables = (listed(table, count) for table in (sources, sizes, slots))
        name, scalar = {11: ("fp32", ctypes.c_float), 12: ("fp64", ctypes.c_double)}[
            options.data_type
        ]
        for at, (source, nbytes, slot) in enumerate(zip(*tables, strict=True)):
            plan, kind = c_void_p(), options.data_type - 2
            self.bitcompCreatePlan(byref(plan), c_size_t(nbytes), kind, options.mode, 0)
            compress = getattr(self, f"bitcompCompressLossy_{name}")
            status = compress(plan, c_void_p(source), c_void_p(slot), scalar(options.delta))
            listed(statuses, count, ctypes.c_int)[at] = status
            self.bitcompGetCompressedSize(c_void_p(slot), c_void_p(packed_sizes.value + 8 * at))
            self.bitcompDestroyPlan(plan)

    def nvcompBatchedBitcompDecompressAsync(self, *arguments):  # noqa: N802
        slots, _, _, _, count, _, _, targets, _, _, _ = arguments
        for slot, target in zip(listed(slots, count), listed(targets, count), strict=True):
            plan = c_void_p()
            self.bitcompCreatePlanFromCompressedData(byref(plan), c_void_p(slot))
            self.bitcompUncompress(plan, c_void_p(slot), c_void_p(target))
            self.bitcompDestroyPlan(plan)


def listed(pointer, count, kind=c_size_t):
    return (kind * count.value).from_address(pointer.value)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_bitcomp_gets_the_same_bound(cupy, dtype, monkeypatch):
    pytest.importorskip("nvidia.libnvcomp")
    if hasattr(cupy, "machine"):
        library = OnTheHost(bitcomp.load_library())
        monkeypatch.setattr(bitcomp, "load_library", lambda: library)
    values = field(dtype)
    resident, _ = gpu.measure(Request(rounds=1, mode="fast", samples=(Sample("", values),)))
    rows = [row for row in resident.rows if row.contender == "Bitcomp"]
    assert len(rows) == 2, resident.notes
    step = 2 ** np.floor(np.log2(2e-3 * np.ptp(values)))
    for row in rows:
        assert row.max_error == np.abs(np.rint(values / step) * step - values).max()
        assert 2 < row.ratio < 10
