"""Parts of format 3 chunks: what a read fetches, and that any write does what Zarr's does."""

import numpy as np
import pytest
import zarr
from zarr.storage import MemoryStore, WrapperStore

import gpuzarr
from gpuzarr import GPUZarrCodec
from gpuzarr.format.modes import GRID_MODES
from tests.support import awkward
from tests.support.checks import assert_same_bits
from tests.support.indices import holed_field


class Watched(WrapperStore):
    """Records the size of each answer from a chunk, and calls `between` after the first."""

    def __init__(self, store):
        super().__init__(store)
        self.sizes, self.between = [], None

    async def get(self, key, prototype, byte_range=None):
        found = await self._store.get(key, prototype, byte_range)
        if key.startswith("c/") and found is not None:
            self.sizes.append(len(found))
            if self.between and len(self.sizes) == 1:
                self.between()
        return found


def create(store, array, chunks, mode="fast", **options):
    codec = GPUZarrCodec(abs_error=0.01, mode=mode)
    return zarr.create_array(
        store, data=array, chunks=chunks, serializer=codec, compressors=None, **options
    )


def random_selection(rng, shape):
    def item(length):
        start = int(rng.integers(length))
        stop = start + int(rng.choice([0, 1, 9, length]))
        return start if rng.random() < 0.3 else slice(start, stop, int(rng.choice([1, 1, 3, 40])))

    return tuple(map(item, shape))


@pytest.fixture(scope="module")
def field():
    return awkward.field((64, 128, 128))


@pytest.mark.parametrize("shards", [None, (48, 96, 256)])
@pytest.mark.parametrize(("mode", "dtype"), [("fast", "f4"), ("dense", "f4"), ("fast", ">c8")])
def test_any_selection_equals_that_of_the_whole(mode, dtype, shards, tmp_path):
    array = holed_field((60, 100, 130), dtype)
    array[48:] = 0
    stored = create(tmp_path, array, (48, 96, 128), mode, shards=shards)
    whole, rng = stored[...], np.random.default_rng(0)
    for _ in range(30):
        selection = random_selection(rng, array.shape)
        assert_same_bits(np.asarray(stored[selection]), np.asarray(whole[selection]))
    assert_same_bits(
        stored.vindex[[3, 50, 9], [1, 2, 99], [0, 5, 7]], whole[[3, 50, 9], [1, 2, 99], [0, 5, 7]]
    )
    if shards is None:
        assert_same_bits(stored.oindex[4, [7, 2], :9], whole[4, [7, 2], :9])


@pytest.mark.parametrize(("mode", "share"), [("fast", 1 / 50), ("dense", 1 / 6)])
def test_a_small_read_fetches_only_its_tiles(field, mode, share):
    store = Watched(MemoryStore())
    stored = create(store, field, field.shape, mode)
    whole = stored[...]
    [size] = store.sizes
    assert_same_bits(stored[41:43, 70:75, 60:70], whole[41:43, 70:75, 60:70])
    assert sum(store.sizes[1:]) < share * size


def test_a_scattered_read_makes_few_requests(field):
    store = Watched(MemoryStore())
    stored = create(store, field, field.shape)
    assert_same_bits(stored[:, :, 5], gpuzarr.CompressedArray(field, abs_error=0.01)[:, :, 5])
    assert len(store.sizes) <= 17


@pytest.mark.parametrize("mode", GRID_MODES)
def test_damage_stops_only_the_reads_that_touch_it(field, mode, tmp_path):
    stored = create(tmp_path, field, field.shape, mode)
    expected, chunk = stored[:4, :4, :4], tmp_path / "c/0/0/0"
    content = bytearray(chunk.read_bytes())
    content[-9] ^= 4
    for damaged, message in ((content, "is damaged"), (content[:-40], "truncated")):
        chunk.write_bytes(damaged)
        assert_same_bits(stored[:4, :4, :4], expected)
        with pytest.raises(gpuzarr.CorruptStreamError, match=message):
            stored[-4:, -4:, -4:]


def test_a_chunk_that_is_replaced_during_a_read_gives_its_new_values(field):
    objects, others = {}, {}
    store, new = Watched(MemoryStore(objects)), create(MemoryStore(others), 3 * field, field.shape)
    stored = create(store, field, field.shape)
    store.between = lambda: objects.update(others)
    assert_same_bits(stored[40:44, :5, :5], new[40:44, :5, :5])


def test_a_part_goes_to_a_gpu_buffer(cupy, field, tmp_path, monkeypatch):
    from zarr.core.buffer import gpu

    monkeypatch.setattr(gpu, "cp", cupy)
    expected = create(tmp_path, field, field.shape)[...][9, 30:40, 50:70:3]
    with zarr.config.enable_gpu():
        assert_same_bits(zarr.open_array(tmp_path)[9, 30:40, 50:70:3].get(), expected)


@pytest.mark.parametrize(
    ("chunks", "fill_value", "write_empty_chunks"),
    [
        ((1, 6, 8), 0, False),
        ((1, 6, 8), np.nan, True),
        ((1, 6, 8), -7, False),
        ((4, 5, 3), 0, True),
        ((4, 5, 3), np.nan, False),
        ((4, 5, 3), -7, True),
    ],
)
def test_any_write_leaves_the_values_and_chunks_of_zarrs_own_codec(
    chunks, fill_value, write_empty_chunks
):
    shape, rng, ours, theirs = (9, 12, 8), np.random.default_rng(0), {}, {}
    layout = {"shape": shape, "dtype": "f4", "chunks": chunks, "fill_value": fill_value}
    layout |= {"compressors": None, "config": {"write_empty_chunks": write_empty_chunks}}
    arrays = [
        zarr.create_array(MemoryStore(ours), serializer=GPUZarrCodec(lossless=True), **layout),
        zarr.create_array(MemoryStore(theirs), **layout),
    ]
    writes = [
        lambda: ("oindex", (int(rng.integers(9)), rng.permutation(12)[:5], slice(1, 7))),
        lambda: ("oindex", (rng.permutation(9)[:4], rng.random(12) < 0.5, int(rng.integers(8)))),
        lambda: ("vindex", tuple(rng.permutation(length)[:6] for length in shape)),
        lambda: ("vindex", rng.random(shape) < 0.1),
        lambda: ("oindex", random_selection(rng, shape)),
        lambda: ("blocks", int(rng.integers(3))),
        lambda: (None, random_selection(rng, shape)),
        lambda: (None, int(rng.integers(9))),
        lambda: (None, ...),
    ]
    for step in range(45):
        way, selection = writes[step % len(writes)]()
        targets = [getattr(array, way) if way else array for array in arrays]
        values = rng.normal(size=np.shape(targets[1][selection]))
        values = [values, values.astype(">f4"), fill_value, -0.0][step % 4]
        for target in targets:
            target[selection] = values
        assert_same_bits(arrays[0][...], arrays[1][...])
        assert ours.keys() == theirs.keys()
