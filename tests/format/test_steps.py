"""Lossless streams of data that was rounded before: shifted and stepped tiles, in format 2."""

import struct

import numcodecs
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from gpuzarr.pipelines.writing import block_encoder
from tests.reference import decoder as reference
from tests.reference.bits import Malformed
from tests.support import rounded
from tests.support.checks import assert_same_bits
from tests.support.tampering import reseal

ARRAYS = rounded.arrays()
MODES = ["fast", "dense"]


def in_format_1(array, mode="fast"):
    settings = Settings(lossless=True, mode=mode)
    return CpuBackend().encode(
        make_header(array.shape, array.dtype, settings, may_step=False), [array]
    )[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ARRAYS)
def test_rounded_data_is_exact_and_smaller_than_in_format_1(name, mode, instruction_set):
    array = ARRAYS[name]
    stream = gpuzarr.compress(array, lossless=True, mode=mode)
    assert gpuzarr.inspect(stream).format_version == 2
    assert len(stream) < len(in_format_1(array, mode))
    assert_same_bits(gpuzarr.decompress(stream), array)
    assert_same_bits(gpuzarr.decompress(stream, region=np.s_[8, 3:, ::5]), array[8, 3:, ::5])
    assert gpuzarr.compress(np.asfortranarray(array), lossless=True, mode=mode) == stream


@pytest.mark.parametrize("name", ARRAYS)
def test_the_format_page_describes_the_streams(name):
    for mode in MODES:
        stream = gpuzarr.compress(ARRAYS[name][:5], lossless=True, mode=mode)
        assert_same_bits(reference.decode(stream), ARRAYS[name][:5])


@pytest.mark.parametrize(
    "name", ["float32", "holes", "widened-holes", "float16", "uint32", "int64"]
)
def test_a_gpu_writes_and_reads_the_same_bytes(name, cupy):
    array = ARRAYS[name]
    for mode in MODES if "holes" in name else ["fast"]:
        stream = gpuzarr.compress(cupy.asarray(array), lossless=True, mode=mode)
        assert stream.get().tobytes() == gpuzarr.compress(array, lossless=True, mode=mode)
        assert_same_bits(gpuzarr.decompress(stream).get(), array)


@pytest.mark.parametrize("mode", MODES)
def test_each_chunk_of_a_gpus_batch_gets_its_own_version(mode, cupy):
    from gpuzarr.backends.choice import choose_backend

    plain = (rounded.walk((4, 20, 24)) / 7).astype("f4")
    chunks = [plain, rounded.shaved(plain, 9), plain]
    header = make_header(plain.shape, plain.dtype, Settings(lossless=True, mode=mode))
    streams = choose_backend("cuda", None).encode(header, list(map(cupy.asarray, chunks)))
    assert [gpuzarr.inspect(stream).format_version for stream in streams] == [1, 2, 1]
    assert [stream.get().tobytes() for stream in streams] == CpuBackend().encode(header, chunks)


@pytest.mark.parametrize("mode", MODES)
def test_values_cost_what_their_significant_bits_do(mode):
    def size(array):
        return len(gpuzarr.compress(array, lossless=True, mode=mode))

    whole = rounded.walk((16, 32, 64)).astype("i4")
    single = (whole / 7 + 100).astype("f4")
    assert size(whole * 1000 + 17) < 1.03 * size(whole)
    assert size(single.astype("f8")) < 1.03 * size(single)
    assert size(rounded.shaved(single, 9)) < 1.03 * size(single.view("i4") >> 14)
    blosc = numcodecs.Blosc("zstd", 5, numcodecs.Blosc.BITSHUFFLE)
    for fill in (np.nan, 1e20, -9999.9):
        holed = rounded.with_holes(rounded.shaved(single, 9), fill)
        assert size(holed) < len(blosc.encode(holed))


def test_other_streams_stay_in_format_1():
    whole = rounded.walk((9, 20, 44))
    coordinate = np.sin(np.arange(721, dtype="f4")).astype("f8")
    ramp, constant = np.arange(20_000) * 3600, np.full((70, 70), 256.0)
    for array in (
        whole,
        whole / 7,
        (whole / 7).astype("f4"),
        whole > 400,
        coordinate,
        ramp,
        constant,
    ):
        stream = gpuzarr.compress(array, lossless=True)
        assert (gpuzarr.inspect(stream).format_version, stream) == (1, in_format_1(array))
    assert gpuzarr.inspect(gpuzarr.compress(ARRAYS["float32"], abs_error=1e-9)).format_version == 1


def test_one_value_off_the_step_costs_only_its_own_tile():
    for name in ("int16", "float32"):
        array = ARRAYS[name].copy()
        middle = np.argsort(array[:4, :8, :8], axis=None)[128]
        array.view(f"u{array.itemsize}")[np.unravel_index(middle, (4, 8, 8))] += 1
        stream = gpuzarr.compress(array, lossless=True)
        first, *others = (tile.kind for tile in reference.layout(stream).tiles)
        assert first == reference.BITS
        assert set(others) <= {reference.SHIFTED, reference.STEPPED}
        assert_same_bits(gpuzarr.decompress(stream), array)


def test_steps_that_the_header_does_not_announce_are_refused():
    stream = bytearray(gpuzarr.compress(ARRAYS["float32"], lossless=True))
    struct.pack_into("<H", stream, 4, 1)
    with pytest.raises(gpuzarr.CorruptStreamError, match="header is malformed"):
        gpuzarr.decompress(reseal(bytes(stream)))
    stream[11] &= ~8
    with pytest.raises(gpuzarr.CorruptStreamError, match=r"tile 0 .* malformed"):
        gpuzarr.decompress(reseal(bytes(stream)))
    with pytest.raises(Malformed, match="announce"):
        reference.decode(reseal(bytes(stream)))


def test_zarr_and_compressed_arrays_mix_chunks_of_both_formats():
    from gpuzarr.codecs.zarr3 import GPUZarrCodec

    array = ARRAYS["float32"].copy()
    array[:4] += np.float32(1 / 3) * rounded.walk(array[:4].shape)
    stored = zarr.create_array(
        {}, data=array, chunks=(4, 20, 44), serializer=GPUZarrCodec(lossless=True), compressors=None
    )
    held = gpuzarr.CompressedArray(array, lossless=True, chunks=(4, 20, 44))
    for other in (stored, held):
        other[5, 2:4] = array[5, 2:4] = 0.1
        assert_same_bits(other[...], array)
        assert_same_bits(other[6, 3:5, :9], array[6, 3:5, :9])


def test_blocks_that_version_0_1_0_finished_are_resumed_and_a_changed_source_is_not(
    tmp_path, monkeypatch
):
    array, target = ARRAYS["float32"].copy(), tmp_path / "out"
    job = {"lossless": True, "chunks": (3, 20, 44), "zarr_format": 2}
    with monkeypatch.context() as earlier:
        earlier.setattr(
            block_encoder,
            "make_header",
            lambda *given, **named: make_header(*given, **named | {"may_step": False}),
        )
        gpuzarr.compress_store(array, target, **job)
    assert gpuzarr.inspect((target / "0/0/0").read_bytes()).format_version == 1
    assert gpuzarr.compress_store(array, target, **job).arrays[0].objects_written == 0
    array[4, 4, 4] *= 2
    with pytest.raises(gpuzarr.GPUZarrError, match="1/0/0 is not what it now gives"):
        gpuzarr.compress_store(array, target, **job)


@pytest.mark.parametrize("name", ["holes", "int64"])
def test_all_decoders_agree_on_a_tile_whose_descriptor_or_steps_were_changed(name, cupy):
    sound = gpuzarr.compress(ARRAYS[name][:1, :8, :32], lossless=True)
    [tile] = reference.layout(sound).tiles
    assert tile.kind == reference.STEPPED
    descriptor, section = struct.unpack_from("<2I", sound, tile.offset)
    changes = [(0, descriptor ^ 1 << bit) for bit in range(16)] + [(1, 0), (1, section - 1)]
    changes += [(0, descriptor & ~0xFF00 | shift << 8) for shift in (0, 30, 31)]
    changes += [(1 + section, word) for word in (0, 2**31, 2**32 - 1)]

    def outcome(decode, stream):
        try:
            return decode(stream).tobytes()
        except (gpuzarr.CorruptStreamError, Malformed):
            return None

    outcomes = set()
    for position, word in changes:
        changed = bytearray(sound)
        struct.pack_into("<I", changed, tile.offset + 4 * position, word)
        decoders = (
            reference.decode,
            gpuzarr.decompress,
            lambda s: gpuzarr.decompress(s, device="cuda").get(),
        )
        [found] = {outcome(decode, reseal(bytes(changed))) for decode in decoders}
        outcomes.add(found is None)
    assert outcomes == {True, False}
