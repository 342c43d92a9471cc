"""A store is fitted to a ratio or a size, from samples."""

import json

import dask.array
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, UsageError
from gpuzarr.pipelines.inspection import fitting, sampling
from gpuzarr.pipelines.planning.size_goal import check_goal
from tests.support.stores import contents, spy_on_writes, zarr_objects

SMALL_CHUNKS = {"chunks": (8, 512), "shards": (64, 512)}


def walk(shape=(512, 512), seed=0):
    return np.random.default_rng(seed).normal(size=shape).cumsum(axis=-1).astype("f4")


def size_of(folder):
    return sum(map(len, contents(folder).values()))


@pytest.fixture
def small_samples(monkeypatch):
    """A sample is an eighth of `walk()`."""
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 128 << 10)
    monkeypatch.setattr(fitting, "_LARGEST_SAMPLE", 2 << 20)


@pytest.mark.parametrize("ratio", [10, 20])
def test_each_array_of_the_corpus_lands_within_a_tenth(corpus, ratio, tmp_path):
    for path in sorted(corpus.glob("*.npy")):
        report = gpuzarr.compress_store(path, tmp_path / path.stem, target_ratio=ratio)
        assert np.load(path).nbytes / size_of(tmp_path / path.stem) == pytest.approx(ratio, rel=0.1)
        assert report.fit.is_met


def test_all_open_arrays_get_one_share_and_the_others_keep_their_bounds(target):
    values = {"a": walk((64, 512)), "b": 1000 * walk((64, 512), 1), "own": walk((64, 512), 2)}
    dataset = xarray.Dataset(
        {name: (("y", "x"), v) for name, v in values.items()}, {"x": walk((512,))}
    )
    report = gpuzarr.compress_store(
        dataset, target, max_size="90 kB", fields={"own": {"abs_error": 0.5}}
    )
    assert 0.95 * 90_000 < size_of(target) <= 90_000
    bounds = {array.path: array.abs_error for array in report.arrays}
    shares = [bounds[name] / np.ptp(values[name].astype("f8")) for name in "ab"]
    assert shares == pytest.approx([report.fit.range_error] * 2)
    assert (bounds["own"], bounds["x"]) == (0.5, None)
    for array in gpuzarr.verify_store(target, dataset).arrays:
        assert array.abs_error == bounds[array.path]
        assert not array.over_bound


def test_the_share_may_be_of_each_value(tmp_path, target, capsys):
    np.save(tmp_path / "in.npy", values := np.exp(walk((128, 512)) / 5))
    line = f"compress {tmp_path / 'in.npy'} {target} --target-ratio 4 --fit pointwise --json"
    assert main(line.split()) == 0
    share = json.loads(capsys.readouterr().out)["fit"]["pointwise_error"]
    assert values.nbytes / size_of(target) == pytest.approx(4, rel=0.03)
    assert share / 2 < abs(zarr.open_array(target)[...] / values.astype("f8") - 1).max() <= share


def test_a_resumed_job_has_the_same_bounds_on_other_workers(
    small_samples, tmp_path, target, monkeypatch
):
    np.save(source := tmp_path / "in.npy", walk() * np.linspace(1, 30, 512, dtype="f4")[:, None])
    settings = {"target_ratio": 6, **SMALL_CHUNKS}
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=3)
        with pytest.raises(JobError):
            gpuzarr.compress_store(source, target, **settings)
    monkeypatch.setattr("gpuzarr.pipelines.runtime.workers.usable_cores", lambda: 7)
    report = gpuzarr.compress_store(source, target, **settings)
    assert report.status == "resumed"
    assert report.ratio == pytest.approx(6, rel=0.1)
    assert gpuzarr.compress_store(source, target, **settings).status == "already finished"
    gpuzarr.compress_store(source, tmp_path / "clean", abs_error=report.abs_error, **SMALL_CHUNKS)
    assert zarr_objects(target) == zarr_objects(tmp_path / "clean")


def test_a_gpu_picks_the_bound_that_the_cpu_does(cupy, tmp_path):
    fits = [
        gpuzarr.compress_store(
            walk((16, 512)), tmp_path / device, target_ratio=4, device=device
        ).fit
        for device in ("cpu", "cuda")
    ]
    assert fits[0] == fits[1]


def test_values_that_only_a_cluster_holds_are_sampled_there(client, target):
    held = client.persist(dask.array.from_array(walk((64, 512)), (32, 512)) + 1)
    report = gpuzarr.compress_store(held, target, target_ratio=5, client=client)
    assert report.ratio == pytest.approx(5, rel=0.03)


def test_an_uneven_source_gets_a_larger_sample(small_samples, target):
    values = walk()
    values[np.random.default_rng(0).random(64).repeat(8) < 0.6] = 1
    report = gpuzarr.compress_store(values, target, target_ratio=15, **SMALL_CHUNKS)
    assert report.ratio == pytest.approx(15, rel=0.1)


def test_a_size_that_is_missed_is_reported(small_samples, target):
    values, settings = walk(), {"max_size": 150_000, **SMALL_CHUNKS}
    seen = np.zeros(64, bool)
    lazy = dask.array.from_array(values, (8, 512)).map_blocks(
        lambda block, block_id: seen.put(block_id[0], True) or block, meta=values, name="spy"
    )
    gpuzarr.compress_store(lazy, target, dry_run=True, **settings)
    assert 0 < seen.sum() < 64
    values[~seen.repeat(8)] *= 100
    report = gpuzarr.compress_store(values, target, **settings)
    assert size_of(target) > 150_000
    assert report.fit.is_met is False
    assert "the store has missed its max_size" in str(report)
    assert gpuzarr.verify_store(target, values).ok


def test_an_undeclared_fill_value_does_not_flatten_the_rest(target):
    values = walk((128, 512))
    values[np.random.default_rng(0).random(values.shape) < 0.02] = 1e30
    report = gpuzarr.compress_store(values, target, target_ratio=4)
    assert report.abs_error < 0.1
    assert report.ratio == pytest.approx(4, rel=0.05)
    assert "looks like a fill value" in str(report)


def test_nothing_is_lost_if_the_exact_values_fit(target):
    report = gpuzarr.compress_store(values := walk((16, 512)), target, max_size="1GiB")
    assert np.array_equal(zarr.open_array(target)[...], values)
    assert report.fit.is_met


def test_an_hdf5_target_is_sampled_in_its_own_chunks(tmp_path):
    dataset = xarray.Dataset({"a": (("t", "y", "x"), walk((1, 128, 256)) + walk((8, 1, 1)))})
    dataset.to_netcdf(tmp_path / "in.nc", encoding={"a": {"chunksizes": (1, 128, 256)}})
    gpuzarr.compress_store(
        tmp_path / "in.nc", tmp_path / "out.nc", target_ratio=4, file_format="netcdf"
    )
    assert dataset.nbytes / (tmp_path / "out.nc").stat().st_size == pytest.approx(4, rel=0.1)


def test_a_size_out_of_reach_is_refused_with_what_takes_the_room(target):
    source = {"ids": np.random.default_rng(0).integers(2**40, size=9000), "a": walk((9000,))}
    with pytest.raises(UsageError, match=r"no bound reaches the target_ratio.* such as ids"):
        gpuzarr.compress_store(source, target, target_ratio=10)
    with pytest.raises(UsageError, match="is metadata"):
        gpuzarr.compress_store(np.zeros((0, 4)), target, target_ratio=10)
    assert not target.exists()


def test_the_dense_mode_is_not_advised_if_the_metadata_alone_is_too_large(target):
    with pytest.raises(UsageError, match=r"is metadata: .* a bound such as range_error$"):
        gpuzarr.compress_store(walk((8, 64)), target, target_ratio=15)


@pytest.mark.parametrize(
    ("given", "nbytes"),
    [("2TB", 2 * 10**12), ("1.5 GiB", 3 << 29), ("500m", 5 * 10**8), ("1e6", 10**6), (2e3, 2000)],
)
def test_sizes_are_read_in_their_units(given, nbytes):
    assert check_goal(None, given, None, {}).max_size == nbytes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_size": "2 TB free"}, "such as 2TB"),
        ({"max_size": 0}, "such as 2TB"),
        ({"target_ratio": 0.1}, "above 1"),
        ({"target_ratio": 5, "max_size": 1000}, "only one of"),
        ({"target_ratio": 5, "abs_error": 1}, "give no abs_error"),
        ({"target_ratio": 5, "preset": "cosmology"}, "give no preset"),
        ({"target_ratio": 5, "order": "ids"}, "cannot foresee"),
        ({"fit": "pointwise", "abs_error": 1}, "needs a size"),
    ],
)
def test_goals_that_make_no_sense_are_refused(settings, message, target):
    with pytest.raises(UsageError, match=message):
        gpuzarr.compress_store(np.zeros(4), target, **settings)
