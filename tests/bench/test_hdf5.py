import sys

import numpy as np

from tests.support.awkward import field


def test_every_filter_is_timed_through_h5py_within_its_bound(bench):
    np.save("in.npy", field((20, 30, 40)))
    [table] = bench("in.npy --parts hdf5")["parts"]["hdf5"]
    rows = {row["contender"]: row for row in table["rows"]}
    assert list(rows) == ["gpuzarr fast", "gpuzarr dense", "SZ3", "zfp", "gzip", "no filter"]
    assert rows["no filter"]["compressed_nbytes"] == 4 * 20 * 30 * 40
    for name in list(rows)[:4]:
        assert 0 < rows[name]["max_error"] <= rows[name]["bound"]
        assert rows[name]["compressed_nbytes"] < rows["gzip"]["compressed_nbytes"]


def test_a_missing_peer_is_named(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    table = bench("--parts hdf5 --size 0.0625 --mode fast")["parts"]["hdf5"][0]
    assert [row["contender"] for row in table["rows"]] == ["gpuzarr fast", "gzip", "no filter"]
    assert "SZ3 is left out" in table["notes"][0]
