"""A CompressedArray in a file."""

import io
import json
import struct
import zlib

import numpy as np
import pytest

import gpuzarr
from gpuzarr import CompressedArray
from tests.support.checks import assert_same_bits
from tests.support.indices import holed_field


def saved(held):
    file = io.BytesIO()
    held.save(file)
    return file.getvalue()


def by_the_manual(described, streams, version=1):
    text = json.dumps(described).encode()
    sections = b"\x89GPZARR\n" + struct.pack("<IQ", version, len(text)), text, b"".join(streams)
    return io.BytesIO(b"".join(s + struct.pack("<I", zlib.crc32(s)) for s in sections))


@pytest.mark.parametrize(
    ("shape", "dtype", "settings"),
    [
        ((9, 30), "f4", {"abs_error": 0.1, "keep": [60], "limits": (0, None), "chunks": (4, 16)}),
        ((40,), "c16", {"pointwise_error": 0.01, "abs_error": 1e-3, "mode": "dense"}),
        ((20,), "f8", {"range_error": 0.01}),
        ((0, 3), "f2", {"lossless": True}),
        ((), "i8", {}),
    ],
)
def test_it_comes_back_with_its_streams_and_settings(tmp_path, shape, dtype, settings):
    held = CompressedArray(holed_field(shape, dtype, 0), **settings)
    held.save(tmp_path / "a.gpz")
    back = CompressedArray.load(str(tmp_path / "a.gpz"))
    assert back.__getstate__() == held.__getstate__()
    assert_same_bits(back[...], held[...])
    assert [path.name for path in tmp_path.iterdir()] == ["a.gpz"]


def test_sums_keep_their_bounds_and_several_share_a_file():
    term = CompressedArray(holed_field((50,), "f4", 0), abs_error=0.125)
    file = io.BytesIO(saved(term + term) + saved(term))
    assert (CompressedArray.load(file) + CompressedArray.load(file)).abs_error == 0.375


def test_a_file_in_the_layout_of_the_manual_loads():
    streams = [gpuzarr.compress(np.array(part, "i4")) for part in ([1, 2], [3])]
    described = json.loads(
        saved(CompressedArray(np.zeros(3, "i4"), chunks=(2,)))[24:].split(b"}")[0] + b"}}"
    )
    described |= {
        "streams": list(map(len, streams)),
        "on_gpu": False,
        "is_sum": False,
        "error": None,
    }
    assert CompressedArray.load(by_the_manual(described, streams))[...].tolist() == [1, 2, 3]
    with pytest.raises(gpuzarr.GPUZarrError, match="upgrade gpuzarr"):
        CompressedArray.load(by_the_manual(described, streams, 2))
    for change in ({"shape": [4]}, {"shape": [10**15]}, {"chunks": [0]}, {"settings": 1}):
        with pytest.raises(gpuzarr.CorruptStreamError, match="malformed"):
            CompressedArray.load(by_the_manual(described | change, streams))


def test_any_cut_or_changed_byte_is_reported():
    content = saved(CompressedArray(np.arange(20), chunks=(12,)))
    for place in range(len(content)):
        changed = bytearray(content)
        changed[place] ^= 1 << place % 8
        for damaged in (content[:place], changed):
            with pytest.raises(gpuzarr.CorruptStreamError):
                CompressedArray.load(io.BytesIO(damaged))


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    CompressedArray([1]).save(tmp_path / "a")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"cannot write .*No space"):
        CompressedArray([2]).save(tmp_path / "a")
    assert [CompressedArray.load(path)[0] for path in tmp_path.iterdir()] == [1]


def test_it_returns_to_a_gpu_unless_told_otherwise(emulated):
    content = saved(CompressedArray([1, 2, 3], device="cuda"))
    assert CompressedArray.load(io.BytesIO(content))[...].get().tolist() == [1, 2, 3]
    assert CompressedArray.load(io.BytesIO(content), device="cpu").device == "cpu"
    emulated.machine.gpus = 0
    assert CompressedArray.load(io.BytesIO(content)).device == "cpu"


@pytest.mark.parametrize(
    ("file", "message"),
    [("s3://bucket/a", "is a URL"), (io.StringIO(), "binary mode"), (3, "not a int")],
)
def test_what_is_no_file_is_refused(file, message):
    for call in (CompressedArray([1]).save, CompressedArray.load):
        with pytest.raises(gpuzarr.GPUZarrError, match=message):
            call(file)
