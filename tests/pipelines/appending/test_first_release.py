"""A store that release 0.1.0 wrote takes an append."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import gpuzarr

GOLDEN = Path(__file__).parents[2] / "golden" / "0.1.0"


def with_named_axes(store):
    """The golden stores have no names, which a user adds like this."""
    for path in store.glob("*/zarr.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"dimension_names": ["t", "x"]}))
    for path in store.glob("*/.zattrs"):
        path.write_text(json.dumps({"_ARRAY_DIMENSIONS": ["t", "x"]}))
    zarr.consolidate_metadata(store)
    return store


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", ["pipeline2", "pipeline3"])
def test_earlier_values_keep_their_bits_and_new_ones_their_bound(name, tmp_path):
    store = with_named_axes(shutil.copytree(GOLDEN / name, tmp_path / "old.zarr"))
    before = {path: array[:] for path, array in zarr.open_group(store).arrays()}
    new = {path: values[:7, ::-1].copy() for path, values in before.items()}
    source = xarray.Dataset({path: (("t", "x"), values) for path, values in new.items()})
    assert gpuzarr.compress_store(source, store, append="t").appended.length == 27
    for path, array in zarr.open_group(store).arrays():
        assert array[:20].tobytes() == before[path].tobytes()
        np.testing.assert_allclose(array[20:], new[path], rtol=0.02, atol=0.02)
    whole = {path: np.concatenate([before[path], new[path]]) for path in new}
    whole = xarray.Dataset({path: (("t", "x"), values) for path, values in whole.items()})
    assert gpuzarr.verify_store(store, whole).problems == ()
