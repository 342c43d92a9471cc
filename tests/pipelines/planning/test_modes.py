"""The dense mode, pointwise bounds, bfloat16 and complex types, through Zarr and the pipeline."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import tensorstore
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.pipelines.measures.comparison import ErrorStats
from tests.support import awkward
from tests.support.checks import assert_same_bits

BOUNDS = [{"abs_error": 0.1}, {"pointwise_error": 0.02}, {"lossless": True}]
FORMATS = pytest.mark.parametrize("zarr_format", [2, 3])


def values_of(dtype):
    values = awkward.field((70, 96))
    values[5:9] = np.nan
    return (values + 1j * values[::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)


# Any two of the type, the bound, the mode and the format meet in some case.
WAYS = [("fast", 2), ("dense", 3), ("fast", 3), ("dense", 2)]
PAIRWISE = [
    (dtype, bound, *WAYS[(i + j) % 4])
    for i, dtype in enumerate(["f4", "c8", "c16", ml_dtypes.bfloat16])
    for j, bound in enumerate(BOUNDS)
]


@pytest.mark.parametrize(("dtype", "bound", "mode", "zarr_format"), PAIRWISE, ids=str)
def test_the_classes_and_the_pipeline_give_the_codecs_values(
    dtype, bound, mode, zarr_format, tmp_path, target
):
    values = values_of(dtype)
    expected = gpuzarr.decompress(gpuzarr.compress(values, **bound)).tobytes()
    codecs = {"compressors": gpuzarr.GPUZarr(mode=mode, **bound)}
    if zarr_format == 3:
        codecs = {"serializer": gpuzarr.GPUZarrCodec(mode=mode, **bound), "compressors": None}
    zarr.create_array(
        tmp_path / "own", data=values, chunks=(64, 64), zarr_format=zarr_format, **codecs
    )
    report = gpuzarr.compress_store(
        values, target, mode=mode, zarr_format=zarr_format, chunks=(64, 64), **bound
    )
    for store in (tmp_path / "own", target):
        assert zarr.open_array(store)[...].tobytes() == expected
        assert gpuzarr.verify_store(
            store,
            values,
            plot=tmp_path / "p.png" if mode == "dense" and store == target else None,
        ).ok
        assert not gpuzarr.verify_store(store, values[::-1]).ok
    assert (report.arrays[0].mode, report.arrays[0].pointwise_error) == (
        mode,
        bound.get("pointwise_error"),
    )


@pytest.mark.parametrize("bound", ["--abs-error", "--pointwise-error"])
def test_a_fast_store_becomes_a_smaller_dense_one_with_the_same_values(
    bound, source, target, tmp_path, capsys
):
    sizes = []
    for given, made, mode in ((source, target, "fast"), (target, tmp_path / "dense", "dense")):
        assert (
            main(["compress", str(given), str(made), bound, "0.01", "--mode", mode, "--json"]) == 0
        )
        sizes.append(json.loads(capsys.readouterr().out)["compressed_nbytes"])
    assert_same_bits(zarr.open_array(tmp_path / "dense")[...], zarr.open_array(target)[...])
    assert sizes[1] < 0.9 * sizes[0]
    assert main(["info", str(tmp_path / "dense")]) == 0
    assert ("gpuzarr dense  0.01 of each value" in capsys.readouterr().out) == ("point" in bound)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_with_no_bound_each_array_keeps_its_own_and_its_values(zarr_format, target, tmp_path):
    group = zarr.create_group({})
    for scale in (1, 2, 3):
        group.create_array(
            str(scale), data=np.where(awkward.field() > 5, 7.31, scale * awkward.field())
        )
    fields = {"2": {"pointwise_error": 0.01}, "3": {"lossless": True}}
    settings = {"range_error": 0.01, "keep": 7.31, "limits": (0.013, 5), "fields": fields}
    gpuzarr.compress_store(group, target, zarr_format=zarr_format, **settings)
    report = gpuzarr.compress_store(target, tmp_path / "dense", mode="dense")
    assert ([array.mode for array in report.arrays], report.warnings) == (["dense"] * 3, ())
    for name, array in zarr.open_group(target).arrays():
        assert_same_bits(zarr.open_array(tmp_path / "dense" / name)[...], array[...])


def test_fields_and_recipes_take_the_new_settings(tmp_path, target):
    group = zarr.create_group(tmp_path / "in")
    for name in "ab":
        group.create_array(name, data=awkward.field())
    (tmp_path / "r.toml").write_text("pointwise_error = 0.25\nmode = 'dense'")
    flags = ["--recipe", str(tmp_path / "r.toml"), "--field", "b:pointwise=0.125,mode=fast"]
    assert main(["compress", str(tmp_path / "in"), str(target), *flags]) == 0
    codecs = [zarr.open_array(target / name).serializer for name in "ab"]
    assert [(c.pointwise_error, c.mode) for c in codecs] == [(0.25, "dense"), (0.125, "fast")]
    original, decoded = awkward.field().astype("f8"), zarr.open_array(target / "a")[...]
    largest = gpuzarr.verify_store(target, group).arrays[0].max_pointwise_error
    assert largest == np.abs((decoded - original) / original).max()


@pytest.mark.parametrize(
    ("original", "decoded", "over"),
    [
        (8, 9, 0),
        (8, np.nextafter(9, 10), 1),
        (0.0, -0.0, 1),
        (0, 5e-324, 1),
        (5e-324, 0, 1),
        (0, 0, 0),
    ],
)
def test_a_pointwise_bound_is_judged_exactly(original, decoded, over):
    stats = ErrorStats(0.125, is_pointwise=True)
    stats.add(np.array([original], "f8"), np.array([decoded], "f8"), ())
    assert stats.over_bound == over


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2)])
def test_a_complex_mask_carries_over(before, after, tmp_path, target):
    values = values_of("c16")
    values[np.isnan(values)] = np.nan
    encoding = {"a": {"_FillValue": complex(-999.25, 7.01)}}
    xarray.Dataset({"a": (("y", "x"), values)}).to_zarr(
        tmp_path / "in", zarr_format=before, encoding=encoding
    )
    gpuzarr.compress_store(tmp_path / "in", target, range_error=0.01, zarr_format=after)
    np.testing.assert_allclose(xarray.open_zarr(target).a, values, atol=0.3)
    assert gpuzarr.verify_store(target, tmp_path / "in").problems == ()


@FORMATS
def test_raw_bfloat16_goes_there_and_back_in_a_fresh_process(zarr_format, tmp_path, target):
    values = values_of(ml_dtypes.bfloat16)
    values.tofile(tmp_path / "in")
    gpuzarr.compress_store(
        tmp_path / "in",
        target,
        lossless=True,
        shape=values.shape,
        dtype="bfloat16",
        zarr_format=zarr_format,
    )
    command = [sys.executable, "-m", "gpuzarr", "decompress", target, tmp_path / "plain"]
    subprocess.run([*command, "--zarr-format", str(zarr_format)], check=True, capture_output=True)
    where = {"driver": "file", "path": str(tmp_path / "plain")}
    spec = {"driver": "zarr3" if zarr_format == 3 else "zarr", "kvstore": where}
    assert tensorstore.open(spec).result().read().result().tobytes() == values.tobytes()
    for name in ("back.h5", "back.npy"):
        assert main(["decompress", str(target), str(tmp_path / name)]) != 0
