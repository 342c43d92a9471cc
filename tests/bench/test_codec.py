import sys
import threading

import h5py
import ml_dtypes
import numcodecs
import numpy as np
import pytest
import zarr
import zfpy

import gpuzarr
from gpuzarr.bench import peers, plot
from gpuzarr.bench.parts import codec
from gpuzarr.bench.request import Request
from gpuzarr.bench.samples import Sample

OURS = ["gpuzarr fast", "gpuzarr dense"]
EXACT = ["Blosc-LZ4", "copy"]
ALL = [*OURS, "SZ3", "zfp", "BitRound + zstd", *EXACT]
ONE_BOUND = "--parts codec --range-error 1e-3"


def walk(shape, dtype="f4"):
    return np.random.default_rng(0).normal(size=shape).cumsum(axis=-1).astype(dtype)


def span(values):
    return float(values.max()) - float(values.min())


@pytest.fixture
def measured(bench):
    """An array's rows by contender, and its notes."""

    def run(values, flags=""):
        np.save("in.npy", values)
        [table] = bench(f"in.npy {ONE_BOUND} {flags}")["parts"]["codec"]
        return {row["contender"]: row for row in table["rows"]}, "\n".join(table["notes"])

    return run


def test_sizes_and_errors_are_those_of_direct_calls(measured):
    values = walk((20, 30, 40))
    rows, _ = measured(values)
    bound = rows["zfp"]["bound"]
    assert list(rows) == ALL
    assert bound == pytest.approx(1e-3 * span(values))
    direct = {
        "gpuzarr fast": (gpuzarr.compress(values, abs_error=bound), gpuzarr.decompress),
        "gpuzarr dense": (
            gpuzarr.compress(values, abs_error=bound, mode="dense"),
            gpuzarr.decompress,
        ),
        "zfp": (zfpy.compress_numpy(values, tolerance=bound), zfpy.decompress_numpy),
        "copy": (values.tobytes(), lambda _: values),
    }
    for name, (stream, decode) in direct.items():
        assert rows[name]["ratio"] == values.nbytes / len(stream)
        assert rows[name]["max_error"] == np.abs(decode(stream).astype("f8") - values).max()
    assert 0.9 < rows["SZ3"]["error_share"] <= 1
    assert 0.25 < rows["BitRound + zstd"]["error_share"] <= 1
    assert rows["Blosc-LZ4"]["max_error"] == 0


def test_mock_fields_are_called_synthetic_and_get_three_bounds(bench):
    tables = bench("--parts codec --size 0.0625")["parts"]["codec"]
    assert ["synthetic" in table["title"] for table in tables] == [True] * 3
    for table in tables:
        rows = [row for row in table["rows"] if row["contender"] == "SZ3"]
        assert [row["case"] for row in rows] == ["0.01", "0.001", "0.0001"]
        assert rows[0]["ratio"] > rows[1]["ratio"] > rows[2]["ratio"]
        assert rows[0]["nbytes"] == pytest.approx(65536, rel=0.1)


def test_masked_values_reach_no_peer_and_no_range(measured, monkeypatch):
    values, fed = walk((60, 70)), []
    valid = values[20:].copy()
    values[:10], values[10:15], values[15:20] = np.nan, -np.inf, 1e20
    real = zfpy.compress_numpy
    monkeypatch.setattr(zfpy, "compress_numpy", lambda a, **k: fed.append(a) or real(a, **k))
    rows, notes = measured(values, "--keep 1e20")
    assert np.array_equal(fed[0][20:], valid)
    assert np.ptp(fed[0]) == np.ptp(valid)
    assert rows["SZ3"]["bound"] == pytest.approx(1e-3 * span(valid))
    assert all(rows[name]["error_share"] <= 1 for name in ALL[:5])
    assert "33.3% of it is NaN" in notes
    warning = measured(values)[1]
    assert "e+20, which looks like a fill value" in warning
    assert "run again with --keep 1.0" in warning


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 700, 1), "f4"),
        ((900, 3), ">f8"),
        ((2, 3, 4, 5, 6, 7), "f4"),
        ((2, 2, 2, 5000), "f4"),  # more than zfp's header takes
        ((30, 40), "c8"),
    ],
)
def test_every_peer_takes_odd_arrays(measured, shape, dtype):
    rows, _ = measured(np.asfortranarray(walk(shape, dtype)))
    assert list(rows) == ALL
    assert all(rows[name]["error_share"] <= 1 for name in ALL[:5])
    assert {row["nbytes"] for row in rows.values()} == {np.empty(shape, dtype).nbytes}


def test_peers_are_not_fed_types_that_they_lack(measured):
    rows, notes = measured(walk((30, 40), "f2"))
    assert list(rows) == [*OURS, "BitRound + zstd", *EXACT]
    assert "SZ3 is left out: it takes no float16\nzfp is left out: it takes no float16" in notes
    sample = Sample("brain floats", walk((30, 40), ml_dtypes.bfloat16))
    [table] = codec.measure(Request(rounds=1, range_errors=(0.01,), samples=(sample,)))
    assert [row.contender for row in table.rows] == [*OURS, *EXACT]


def test_a_missing_or_failing_peer_is_named_and_the_run_goes_on(measured, monkeypatch):
    monkeypatch.setitem(sys.modules, "pysz", None)
    monkeypatch.setattr(zfpy, "decompress_numpy", lambda _: 1 / 0)
    rows, notes = measured(walk((30, 40)), "--mode fast")
    assert list(rows) == ["gpuzarr fast", "BitRound + zstd", *EXACT]
    assert "SZ3 is left out: import of pysz halted" in notes
    assert "zfp is left out: ZeroDivisionError: division by zero" in notes


def test_a_peer_may_break_its_bound_but_we_may_not(measured, monkeypatch):
    values = walk((30, 40))
    monkeypatch.setattr(zfpy, "decompress_numpy", lambda _: values + np.float32(0.5))
    row = measured(values)[0]["zfp"]
    assert row["error_share"] == pytest.approx(0.5 / (1e-3 * span(values)), rel=1e-4)
    monkeypatch.setattr(codec, "decompress", lambda *_, **__: values * np.nan)
    with pytest.raises(gpuzarr.GPUZarrError, match="largest error, inf, is over the bound"):
        list(codec.measure(Request(rounds=1, samples=(Sample("", values),))))


def test_each_thread_of_a_peer_gets_a_slab(measured, monkeypatch):
    real, meeting, shapes = zfpy.compress_numpy, threading.Barrier(2, timeout=60), set()

    def spy(slab, **settings):
        meeting.wait()
        shapes.add((slab.shape, numcodecs.blosc.use_threads))
        return real(slab, **settings)

    monkeypatch.setattr(zfpy, "compress_numpy", spy)
    monkeypatch.setattr(numcodecs.blosc, "use_threads", None)
    rows, notes = measured(walk((41, 50)), "--threads 2")
    assert shapes == {((21, 50), False), ((20, 50), False)}
    assert numcodecs.blosc.use_threads is None
    assert rows["zfp"]["error_share"] <= 1
    assert "SZ3 is left out: pysz cannot use 2 threads" in notes


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("bound", [0.9, 0.25, 0.07, 0.01])
def test_bitround_keeps_the_fewest_bits_that_meet_the_bound(dtype, bound):
    values = np.random.default_rng(0).uniform(-13, 13, 5000).astype(dtype)

    def error(keepbits):
        rounded = numcodecs.BitRound(keepbits).encode(values).view(dtype)
        return np.abs(rounded.astype("f8") - values).max()

    keepbits = peers.keepbits_for(values, bound)
    assert error(keepbits) <= bound < error(keepbits - 1)


def test_a_huge_array_gives_its_centre(bench):
    values = walk((400, 300), "f8")
    values.tofile("in.raw")
    flags = f"in.raw --shape 400,300 --dtype f8 --size 0.25 {ONE_BOUND}"
    [table] = bench(flags)["parts"]["codec"]
    assert table["notes"][0].startswith("this is the centre, [100:300, 75:225] of 400x300")
    assert table["rows"][0]["bound"] == pytest.approx(1e-3 * span(values[100:300, 75:225]))


def test_a_hierarchy_gives_its_largest_fields_with_their_fill_values(bench):
    with h5py.File("in.h5", "w") as file:
        file["counts"] = np.arange(9000)
        file["latitude"], file["flat"] = walk(8000), np.ones(7000, "f4")
        file["d"], file["c"], file["b"] = walk(3000), walk(4000), walk(5000)
        file["group/a"] = np.concatenate([walk(5000), np.full(1000, -999, "f4")])
        file["group/a"].attrs["_FillValue"] = np.float32(-999)
    store = zarr.open_group("in.zarr", mode="w")
    store.create_array("half", shape=(80000,), chunks=(40000,), dtype="f4", fill_value=5e9)
    store["half"][:40000], store["speck"] = walk(40000), walk(300)

    tables = bench(f"in.h5 in.zarr {ONE_BOUND} --mode fast")["parts"]["codec"]
    names = [table["title"].split(": ")[1].split(",")[0] for table in tables]
    assert names == ["group/a in in.h5", "b in in.h5", "c in in.h5", "half in in.zarr"]
    assert tables[0]["rows"][0]["bound"] == pytest.approx(1e-3 * span(walk(5000)))
    assert tables[3]["rows"][0]["bound"] == pytest.approx(1e-3 * span(walk(40000)))


def test_the_plot_puts_each_row_at_its_speed_and_ratio():
    request = Request(rounds=1, samples=(Sample("$\\nonsense$", walk((30, 40))),))
    [table] = codec.measure(request)
    figure = plot.figure_of([table], "a processor")
    figure.draw_without_rendering()
    rows = [row for row in table.rows if row.contender == "zfp"]
    for axes, step in zip(figure.axes, ("encode", "decode"), strict=True):
        lines = {line.get_label(): line for line in axes.lines}
        assert list(lines) == ALL
        expected = [(r.nbytes / getattr(r, f"{step}_seconds") / 1e9, r.ratio) for r in rows]
        assert np.allclose(lines["zfp"].get_xydata(), expected)
