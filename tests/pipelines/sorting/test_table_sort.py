"""The sort of a table is NumPy's stable one, in any number of passes."""

import numpy as np
import pytest

from gpuzarr.indexing.regular_grid import whole
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.sorting.columns import Column
from gpuzarr.pipelines.sorting.scratch import ScratchSpace
from gpuzarr.pipelines.sorting.steps import stable_order
from gpuzarr.pipelines.sorting.table_sort import TableSort
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.objects.arrays import HeldReader
from gpuzarr.storage.locations import folder_at
from tests.support.lattices import use_small_runs

ROWS = 1001
CHANCE = np.random.default_rng(0)
KEYS = {
    "shuffled": CHANCE.permutation(ROWS).astype("u4"),
    "falling": np.arange(ROWS, 0, -1, dtype=">i4"),
    "all equal": np.full(ROWS, 7, "u8"),
    "repeated": CHANCE.integers(-3, 3, ROWS, "i1"),
    "one twin": np.append(np.arange(ROWS - 1) * 2, 10),
    "all of 64 bits": CHANCE.integers(0, 2**64, ROWS, "u8"),
    "close and huge": 2**64 - 1 - CHANCE.permutation(ROWS).astype("u8"),
    "of both signs": CHANCE.integers(-(2**63), 2**63, ROWS, "i8"),
    "close and negative": CHANCE.permutation(ROWS) + -(2**63),
}


@pytest.mark.parametrize("kind", KEYS)
def test_the_order_of_some_keys_is_the_stable_one(kind):
    assert np.array_equal(stable_order(KEYS[kind]), np.argsort(KEYS[kind], kind="stable"))


@pytest.mark.parametrize(
    ("kind", "run_rows", "pieces", "passes"),
    [
        *((kind, 256, 2048, 1) for kind in KEYS),
        ("shuffled", 8192, 2048, 0),
        ("repeated", 256, 8, 2),
        ("all of 64 bits", 256, 4, 3),
    ],
)
def test_columns_come_back_sorted(tmp_path, monkeypatch, kind, run_rows, pieces, passes):
    use_small_runs(monkeypatch, run_rows, pieces)
    arrays = KEYS[kind], np.arange(ROWS * 6, dtype=">f4").reshape(ROWS, 3, 2)
    columns = [
        Column(str(number), HeldReader(values, whole(values.shape)), values.dtype, values.shape[1:])
        for number, values in enumerate(arrays)
    ]
    space, workers = ScratchSpace(folder_at(tmp_path, "scratch"), "sort"), Workers([Source("")])
    table = TableSort.of(space.files, ROWS, 24, is_local=True)
    assert len(table.bucket_counts) == passes
    order = np.argsort(arrays[0], kind="stable")
    with Runner(workers) as runner, space.held(None, workers, resumes=False):
        buckets = table.run(runner, columns, np.copy)
        assert np.array_equal(np.concatenate(buckets), arrays[0][order])
        assert max(map(len, buckets)) <= run_rows // 4, "a worker holds a whole bucket"
        reader, expected = table.reader(columns[1]), arrays[1][order]
        for region in whole(expected.shape), np.s_[333:700, 1:2, 0:2], np.s_[9:9, 0:3, 0:2]:
            assert np.array_equal(reader.read(region), expected[region])
    assert not list(tmp_path.iterdir())
