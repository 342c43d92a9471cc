import numpy as np
import pytest

import gpuzarr
from gpuzarr.pipelines import overlap
from tests import awkward
from tests.stores import contents, zarr_objects

SETTINGS = {"range_error": 1e-3, "chunks": (8, 32, 40), "shards": (16, 64, 80)}


@pytest.fixture(autouse=True)
def fresh_buffers(monkeypatch):
    monkeypatch.setattr(overlap, "_resources", overlap._Resources())


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda a: a.astype(">f8")])
def test_the_gpu_gives_the_same_store(form, cupy, source, target, client, tmp_path):
    np.save(source, form(np.load(source)))
    gpuzarr.compress_store(source, target, **SETTINGS)
    report = gpuzarr.compress_store(
        source, tmp_path / "gpu", device="cuda", client=client, **SETTINGS
    )
    assert [name[:4] for name in report.backends] == ["cuda"]
    assert contents(tmp_path / "gpu") == contents(target)


@pytest.mark.parametrize("device", [None, "cpu", "cuda"])
def test_a_cupy_array_gives_the_same_store(device, cupy, source, target, tmp_path):
    gpuzarr.compress_store(source, target, **SETTINGS)
    array = cupy.asarray(np.load(source))
    report = gpuzarr.compress_store(array, tmp_path / "gpu", device=device, **SETTINGS)
    assert report.backends[0].startswith(device or "cuda")
    assert zarr_objects(tmp_path / "gpu") == zarr_objects(target)
    assert gpuzarr.verify_store(tmp_path / "gpu", array).ok


def test_batches_use_a_few_pinned_buffers_on_several_streams(emulated, source, target):
    np.save(source, awkward.field((384, 32, 32)))
    settings = {"abs_error": 0.01, "chunks": (4, 32, 32), "shards": (8, 32, 32), "device": "cuda"}
    gpuzarr.compress_store(source, target, **settings)
    machine = emulated.machine
    batches = [blocks[1] for kernel, blocks, _ in machine.launches if kernel == "encode_tiles"]
    assert batches.count(2) >= 48
    assert len(machine.streams - {None}) > 1
    assert len(machine.pinned) <= 3 * len(machine.streams) < 48


def test_batches_shrink_when_the_gpu_runs_out_of_memory(emulated, source, target, tmp_path):
    gpuzarr.compress_store(source, target, **SETTINGS)
    gpuzarr.compress(np.ones(1, "f4"), abs_error=1, device="cuda")  # the self-test needs more room
    emulated.machine.largest_allocation = 3 * 4 * np.prod(SETTINGS["chunks"])
    gpuzarr.compress_store(source, tmp_path / "gpu", device="cuda", **SETTINGS)
    assert contents(tmp_path / "gpu") == contents(target)
    emulated.machine.largest_allocation = 1000
    with pytest.raises(gpuzarr.GPUZarrError, match="no memory for even one chunk"):
        gpuzarr.compress_store(source, tmp_path / "none", device="cuda", **SETTINGS)
