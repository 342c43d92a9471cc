"""estimate predicts the job that compress then does."""

import json
import types

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.pipelines.inspection import forecast, sampling
from tests.support import snapshots
from tests.support.awkward import field


@pytest.mark.parametrize(
    "flags",
    ["--preset cosmology --drop PartType4", "--recipe archive --zarr-format 2", "--target-ratio 2"],
)
def test_a_sample_of_everything_gives_the_jobs_bounds_and_size(flags, tmp_path, target, capsys):
    [path] = snapshots.write_hdf5(tmp_path / "snap", snapshots.particles((0, 5000, 0, 0, 9, 0)))
    results = []
    for words in ["estimate", str(path)], ["compress", str(path), str(target)]:
        assert main([*words, *flags.split(), "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
    keys = ("path", "abs_error", "pointwise_error", "compressed_nbytes")
    predicted, real = ([[a[key] for key in keys] for a in r["arrays"]] for r in results)
    assert predicted == real
    assert results[0]["compressed_nbytes"] == pytest.approx(
        results[1]["compressed_nbytes"], rel=0.01
    )


def test_a_sparse_source_is_predicted_from_what_it_has_stored(tmp_path, target, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 1 << 20)
    array = zarr.create_array(tmp_path / "in", shape=(4096, 512), chunks=(16, 512), dtype="f4")
    array[1000:2000] = np.random.default_rng(0).normal(size=(1000, 512))
    settings = {"abs_error": 0.01, "chunks": (16, 512)}
    predicted = gpuzarr.estimate_store(tmp_path / "in", **settings)
    real = gpuzarr.compress_store(tmp_path / "in", target, **settings)
    assert predicted.sampled_nbytes <= 1 << 20
    assert predicted.size_uncertainty > 0
    assert predicted.compressed_nbytes == pytest.approx(real.compressed_nbytes, rel=0.05)


def test_the_time_of_some_blocks_is_scaled_to_all_and_shared_among_workers(monkeypatch):
    """By this clock, the blocks that are timed take eight seconds."""
    ticks = iter([0, 8] * 3)
    clock = types.SimpleNamespace(perf_counter=lambda: next(ticks), process_time=lambda: 0)
    monkeypatch.setattr(forecast, "time", clock)
    monkeypatch.setattr(forecast, "_MOST_TIMED_BLOCKS", 4)
    settings = {"abs_error": 0.01, "chunks": (4, 64), "shards": (4, 64)}
    seconds = [
        gpuzarr.estimate_store(field((64, 64)), workers=n, **settings).seconds for n in (1, 4, 99)
    ]
    assert seconds == pytest.approx([32, 8, 2])


def test_without_a_bound_it_is_the_ladder_of_what_is_selected():
    estimate = gpuzarr.estimate_store(
        {"a": field((8, 64)), "b": field((8, 8))}, only="a", slices="0=:4"
    )
    assert [array.path for array in estimate.arrays] == ["a"]
    assert {rung.nbytes for rung in estimate.ladder} == {4 * 64 * 4}
    assert "<table" in estimate._repr_html_()
