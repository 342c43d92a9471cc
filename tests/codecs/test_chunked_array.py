"""The two steps that read a region of a stored array: fetching on the host, and decoding."""

import pickle

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.backends.choice import backend_on
from gpuzarr.codecs.batched.chunked_array import ChunkedArray
from gpuzarr.storage.local import LocalFolder
from gpuzarr.storage.zarr_stores.places import store_folder
from tests.codecs.test_zarr import FORMS, create
from tests.support import awkward
from tests.support.checks import assert_same_bits


def written(store, form):
    """Its last rows were never written, and its edges cut through chunks."""
    values = awkward.field((50, 70))
    stored = create(store, form, values, (16, 32), -9999, abs_error=0.01, keep=[-9999])
    stored[:16] = values[:16]
    stored[16:30, :40] = values[16:30, :40]
    return stored


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("through", ["store", "folder", "listing"])
def test_a_pickled_array_reads_what_zarr_reads(form, through, tmp_path):
    stored = written({} if through == "listing" else tmp_path, form)
    folder = {"folder": LocalFolder(tmp_path), "listing": store_folder(stored.store, "")}.get(
        through
    )
    array = pickle.loads(pickle.dumps(ChunkedArray.of(stored, folder)))
    for region in np.s_[0:50, 0:70], np.s_[5:33, 31:65], np.s_[40:50, 0:9], np.s_[3:3, 0:70]:
        assert_same_bits(array.fetch(region).decode(backend_on(None, 1)), stored[region])


@pytest.mark.parametrize("form", FORMS)
def test_a_gpu_decodes_from_the_callers_pinned_buffer(cupy, form, tmp_path):
    stored, backend = written(tmp_path, form), backend_on(0, None)
    buffer = backend.gpu.pinned(1 << 16)
    fetched = ChunkedArray.of(stored).fetch(np.s_[0:50, 0:70], lambda nbytes: buffer)
    assert np.shares_memory(fetched.stored, buffer)
    with backend.gpu.new_stream():
        assert_same_bits(fetched.decode(backend).get(), stored[...])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"serializer": gpuzarr.GPUZarrCodec(abs_error=1)},
        {"serializer": gpuzarr.GPUZarrCodec(abs_error=1), "shards": (8,)},
        {"zarr_format": 2},
    ],
)
def test_other_codecs_are_left_to_zarr(options):
    stored = zarr.create_array({}, shape=(8,), chunks=(4,), dtype="f4", **options)
    assert ChunkedArray.of(stored) is None
