"""`decompress(region=...)`, on the CPU and on the CUDA kernels."""

import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends import regions
from gpuzarr.backends.arrays import to_host
from gpuzarr.format.modes import GRID_MODES
from tests.format.small_tiles import compress_in_tiles
from tests.reference.decoder import layout
from tests.support import awkward
from tests.support.checks import assert_same_bits
from tests.support.indices import SHAPES, holed_field, random_index

pytestmark = pytest.mark.parametrize("mode", GRID_MODES)


def assert_regions_equal_slices(stream, seed, count, **options):
    whole, rng = gpuzarr.decompress(stream, device="cpu"), np.random.default_rng(seed)
    for _ in range(count):
        index = random_index(rng, whole.shape)
        part = gpuzarr.decompress(stream, region=(index,) if index is None else index, **options)
        assert_same_bits(to_host(part), np.asarray(whole[index]))


@pytest.mark.parametrize("dtype", ["f4", ">f8", "f2", "c8", "u1", "i8"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_any_region_equals_that_slice_of_the_whole(mode, shape, dtype, instruction_set):
    for seed, bound in enumerate([{"abs_error": 0.01}, {"pointwise_error": 0.01}]):
        stream = gpuzarr.compress(holed_field(shape, dtype, seed), **bound, mode=mode)
        assert_regions_equal_slices(stream, seed, 20)


@pytest.mark.parametrize("threads", [1, 3])
def test_any_region_of_many_spans(mode, threads):
    for seed, tile in enumerate([(2, 4, 8), (1, 1, 16), (3, 5, 7)]):
        stream = compress_in_tiles(
            holed_field((13, 29, 50), "f4", seed), tile, abs_error=1, mode=mode
        )
        assert bool(layout(stream).dense_spans) == (mode == "dense")
        assert_regions_equal_slices(stream, seed, 150, threads=threads)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_any_region_on_the_gpu(cupy, mode, shape):
    seed = SHAPES.index(shape)
    array = holed_field(shape, ["f4", "c8", "f8"][seed % 3], seed)
    stream = gpuzarr.compress(array, abs_error=0.01, mode=mode)
    on_gpu = cupy.asarray(np.frombuffer(stream, "u1"))
    assert_regions_equal_slices(on_gpu, seed, 5)
    assert_regions_equal_slices(on_gpu, seed + 100, 5, device="cpu")
    assert_regions_equal_slices(stream, seed + 200, 2, device="cuda")


@pytest.mark.small
def test_regions_of_several_spans_on_the_gpu(cupy, mode):
    stream = compress_in_tiles(
        holed_field((7, 21, 43), "f4", 1), (2, 4, 16), abs_error=1, mode=mode
    )
    assert_regions_equal_slices(stream, 1, 8, device="cuda")


def test_a_large_cover_is_read_in_parts(mode, monkeypatch):
    sizes, decode = [], regions.TileRead.decode
    monkeypatch.setattr(regions, "_MOST_COVER_BYTES", 40_000)
    monkeypatch.setattr(
        regions.TileRead,
        "decode",
        lambda read, *rest: sizes.append(4 * np.prod(read.cover.shape)) or decode(read, *rest),
    )
    stream = gpuzarr.compress(holed_field((30, 70, 90), "f4"), abs_error=0.01, mode=mode)
    assert_regions_equal_slices(stream, 0, 20)
    assert len(sizes) > 40
    assert max(sizes) <= 40_000


def test_a_chunk_in_fortran_order_has_the_regions_of_its_array(mode):
    array = np.asfortranarray(holed_field((19, 37, 45), "f4"))
    assert_regions_equal_slices(gpuzarr.GPUZarr(abs_error=0.1, mode=mode).encode(array), 0, 40)


def test_a_region_fills_any_out(mode, cupy):
    stream = gpuzarr.compress(awkward.field((140, 150)), abs_error=0.01, mode=mode)
    expected = gpuzarr.decompress(stream)[90:10:-2, 100:]
    for out in (np.empty((50, 40), ">f4").T, cupy.empty((40, 100), "f4")[:, ::2]):
        assert gpuzarr.decompress(stream, region=np.s_[90:10:-2, 100:], out=out) is out
        assert_same_bits(to_host(out), expected)
    with pytest.raises(ValueError, match=r"pass an array of shape \(150,\)"):
        gpuzarr.decompress(stream, region=3, out=np.empty((140, 150), "f4"))


@pytest.mark.parametrize(
    ("region", "message"),
    [
        (64, "index 64 is outside axis 0, whose length is 64"),
        (np.s_[:, -97], "index -97 is outside axis 1"),
        ((1, 2, 3), "names 3 axes, but the array has 2"),
        ((..., ...), "only one ellipsis"),
        ([1, 2], "not a list"),
        (np.array([1]), "not a ndarray"),
        (True, "not a bool"),
        (1.0, "not a float"),
        (np.s_[::0], "a step other than 0"),
        (np.s_[0.5:], "whole numbers"),
    ],
)
def test_a_wrong_region_is_a_clear_error(mode, region, message):
    stream = gpuzarr.compress(awkward.field(), abs_error=0.01, mode=mode)
    with pytest.raises(gpuzarr.GPUZarrError, match=message) as caught:
        gpuzarr.decompress(stream, region=region)
    assert isinstance(caught.value, IndexError)


class TestDamage:
    """The array is 8 x 12 tiles of 4 x 8, and so three spans. The region has tiles 38 and 39."""

    REGION = np.s_[13:15, 20:30]

    @pytest.fixture
    def stream(self, mode):
        return compress_in_tiles(awkward.field((32, 96)), (1, 4, 8), abs_error=0.3, mode=mode)

    def needed_bytes(self, stream, mode):
        parsed = layout(stream)
        first = (parsed.dense_spans or parsed.tiles)[0]
        pieces = parsed.tiles[38:40] if mode == "fast" else parsed.dense_spans[1:2]
        assert len(parsed.dense_spans) == 3 * (mode == "dense")
        return {*range(first.offset)}.union(
            *(range(piece.offset, piece.offset + 4 * piece.words) for piece in pieces)
        )

    def check(self, stream, mode, positions, device):
        needed, expected = self.needed_bytes(stream, mode), gpuzarr.decompress(stream)[self.REGION]
        assert needed & {*positions}
        assert {*positions} - needed
        for position in positions:
            damaged = bytearray(stream)
            damaged[position] ^= 1 << position % 8
            if position in needed:
                with pytest.raises(gpuzarr.CorruptStreamError):
                    gpuzarr.decompress(damaged, region=self.REGION, device=device)
            else:
                part = gpuzarr.decompress(damaged, region=self.REGION, device=device)
                assert_same_bits(to_host(part), expected)

    def test_it_raises_inside_a_region_and_nowhere_else(self, stream, mode):
        self.check(stream, mode, range(len(stream)), "cpu")

    def test_the_same_on_the_gpu(self, stream, mode, cupy):
        inside = sorted(self.needed_bytes(stream, mode))[-1::-40]
        self.check(stream, mode, [*inside, *range(0, len(stream), len(stream) // 12)], "cuda")

    def test_any_truncation_raises(self, stream, mode):
        for length in range(len(stream)):
            with pytest.raises(gpuzarr.CorruptStreamError):
                gpuzarr.decompress(stream[:length], region=self.REGION)


def test_only_a_regions_tiles_cross_to_the_gpu(mode, emulated):
    stream = gpuzarr.compress(awkward.field((64, 128, 256)), abs_error=1e-3, mode=mode)
    gpuzarr.decompress(stream, region=(0, 0, 0), device="cuda")  # the self-test
    emulated.machine.bytes_to_device = 0
    gpuzarr.decompress(stream, region=np.s_[40, 70, 100:110], device="cuda")
    assert emulated.machine.bytes_to_device < len(stream) / (200 if mode == "fast" else 12)
