"""Verifying, decompressing and estimating on a GPU give what the CPU gives."""

import json
import shutil

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from tests.support import awkward
from tests.support.stores import contents

SETTINGS = {"range_error": 1e-3, "chunks": (8, 32, 40), "shards": (16, 64, 80)}


@pytest.fixture
def source(tmp_path):
    values = awkward.field((20, 40, 96))
    values[3, :5] = np.nan
    np.save(tmp_path / "in.npy", values)
    return tmp_path / "in.npy"


def same_verdict_on_both(target, source):
    """Returns the GPU's. Sums of squares are added in another order there."""
    ours, theirs = (gpuzarr.verify_store(target, source, device=d) for d in ("cuda", "cpu"))
    assert [name[:4] for name in (*ours.backends, *theirs.backends)] == ["cuda", "cpu "]
    found, expected = ({**verdict.to_dict(), "backends": None} for verdict in (ours, theirs))
    for array in expected["arrays"]:
        array |= {
            key: pytest.approx(array[key], rel=1e-12) for key in ("rmse", "psnr") if array[key]
        }
    assert found == expected
    return ours


def launched(emulated):
    return {kernel for kernel, _, _ in emulated.machine.launches}


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        (np.asarray, SETTINGS),
        (np.asfortranarray, {"abs_error": 0.01, "mode": "dense", "chunks": (8, 32, 40)}),
        (lambda a: a.astype(">f4"), {"lossless": True, "zarr_format": 2, "chunks": (8, 32, 40)}),
    ],
)
def test_a_sound_store_is_verified_without_the_cpu(
    cupy, source, target, form, settings, monkeypatch
):
    np.save(source, form(np.load(source)))
    gpuzarr.compress_store(source, target, **settings)
    assert same_verdict_on_both(target, source).ok
    monkeypatch.setattr("gpuzarr.sources.zarr.arrays.ZarrReader.read", None)
    assert gpuzarr.verify_store(target, source, device="cuda").arrays[0].masked == 5 * 96
    assert gpuzarr.verify_store(target, device="cuda").ok


def test_each_fault_gets_the_verdict_that_the_cpu_gives(cupy, source, target):
    gpuzarr.compress_store(source, target, **SETTINGS)
    values, shard = np.load(source), bytearray((target / "c/0/0/0").read_bytes())
    values[19, 39, 0] += 1
    np.save(source, values)
    shard[len(shard) // 2] ^= 4
    (target / "c/0/0/0").write_bytes(shard)
    (target / "c/0/0/1").unlink()
    [array] = same_verdict_on_both(target, source).arrays
    assert (array.damaged, array.missing) == (("c/0/0/0",), ("c/0/0/1",))
    assert (array.differing, array.over_bound) == (("c/1/0/0",), 1)


@pytest.mark.parametrize("name", ["plain.npy", "plain.zarr"])
def test_decompressing_gives_the_same_bytes(cupy, source, target, tmp_path, name, capsys):
    gpuzarr.compress_store(source, target, **SETTINGS)
    for device in ("cpu", "cuda"):
        output = tmp_path / device / name
        assert main(["decompress", str(target), str(output), "--json", "--device", device]) == 0
        [backend] = json.loads(capsys.readouterr().out)["backends"]
        assert backend.startswith(device)
    assert contents(tmp_path / "cuda") == contents(tmp_path / "cpu")


def test_decompressing_names_a_damaged_chunk(cupy, source, target, tmp_path, capsys):
    gpuzarr.compress_store(source, target, **SETTINGS)
    shard = bytearray((target / "c/1/0/0").read_bytes())
    shard[len(shard) // 2] ^= 1
    (target / "c/1/0/0").write_bytes(shard)
    assert main(["decompress", str(target), str(tmp_path / "a.npy"), "--device=cuda"]) == 1
    assert "c/1/0/0" in capsys.readouterr().err
    assert not (tmp_path / "a.npy").exists()


def test_only_compressed_bytes_and_the_source_go_to_the_gpu(emulated, source, target):
    report = gpuzarr.compress_store(source, target, **SETTINGS)
    gpuzarr.verify_store(target, source, device="cuda")  # the self-tests copy too
    emulated.machine.bytes_to_device = emulated.machine.bytes_to_host = 0
    gpuzarr.verify_store(target, source, device="cuda")
    assert emulated.machine.bytes_to_device < report.nbytes + report.compressed_nbytes + 4096
    assert emulated.machine.bytes_to_host < 4096


def test_blocks_that_do_not_fit_are_verified_and_restored_in_parts(
    emulated, source, target, tmp_path
):
    gpuzarr.compress_store(source, target, **SETTINGS)
    gpuzarr.verify_store(target, source, device="cuda")  # the self-tests need more room
    emulated.machine.largest_allocation = 4 * np.prod(SETTINGS["chunks"])
    assert same_verdict_on_both(target, source).ok
    assert main(["decompress", str(target), str(tmp_path / "a.npy"), "--device=cuda"]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), zarr.open(target))


@pytest.mark.parametrize("name", ["plain.zarr", "plain.h5"])
def test_parts_that_cut_through_the_outputs_chunks_are_restored_whole(
    emulated, source, target, tmp_path, name
):
    group = zarr.create_group(zarr.storage.MemoryStore())
    group.create_array("t", data=np.load(source))
    gpuzarr.compress_store(group, target, **SETTINGS)
    gpuzarr.verify_store(target, device="cuda")  # the self-tests need more room
    emulated.machine.largest_allocation = 4 * np.prod(SETTINGS["chunks"])
    options = ["--device=cuda", *["--deflate=1"] * name.endswith("h5")]
    assert main(["decompress", str(target), str(tmp_path / name), *options]) == 0
    restored = (h5py.File if name.endswith("h5") else zarr.open_group)(tmp_path / name, mode="r")
    np.testing.assert_array_equal(restored["t"][...], zarr.open(target)["t"][...])


def test_an_estimate_is_the_same(emulated, source, capsys):
    results = []
    for device in ("cpu", "cuda"):
        assert "encode_tiles" not in launched(emulated)
        assert main(["estimate", str(source), "--json", "--device", device]) == 0
        results.append(json.loads(capsys.readouterr().out))
    assert "encode_tiles" in launched(emulated)
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "command", ["verify out.zarr", "decompress out.zarr a.npy", "estimate in.npy"]
)
def test_a_missing_gpu_is_reported_before_any_work(
    emulated, source, target, command, capsys, monkeypatch
):
    gpuzarr.compress_store(source, target, **SETTINGS)
    monkeypatch.chdir(source.parent)
    emulated.machine.gpus = 0
    assert main([*command.split(), "--device=cuda"]) != 0
    assert "no CUDA GPU was found" in capsys.readouterr().err
    assert sorted(path.name for path in source.parent.iterdir()) == ["in.npy", "out.zarr"]


def test_a_real_array_goes_through_the_gpu_and_gives_the_cpus_store(cupy, corpus, tmp_path):
    source = shutil.copy(corpus / "cesm_ts.npy", tmp_path)
    settings = {"range_error": 1e-3, "chunks": (2, 96, 144), "shards": (4, 192, 144)}
    for device in ("cpu", "cuda"):
        report = gpuzarr.compress_store(source, tmp_path / device, device=device, **settings)
        assert [name.split()[0] for name in report.backends] == [device]
    assert contents(tmp_path / "cuda") == contents(tmp_path / "cpu")
    assert same_verdict_on_both(tmp_path / "cuda", source).ok
