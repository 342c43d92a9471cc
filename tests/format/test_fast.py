"""gpuzarr and the reference decoder agree on the fast mode's streams, sound or altered."""

import functools
import zlib
from collections import Counter

import numpy as np
import pytest

import gpuzarr
from tests.format.assembly import TYPES
from tests.format.decoders import fingerprint, outcomes, with_each_decoder
from tests.format.samples import field, has_tile, masked, with_outliers
from tests.reference import decoder as reference
from tests.reference.decoder import BITS, FLAT, GRID, RAW
from tests.support.tampering import reseal


def noise(dtype):
    data = np.random.default_rng(2).bytes(300 * np.dtype(dtype).itemsize)
    return np.frombuffer(data, dtype)


def every_width():
    """Tiles of noise under each power of two, and a sparse one for widths 0 and 1."""
    array = np.random.default_rng(4).integers(0, 2**32, (32, 4096), np.uint32)
    array >>= np.arange(32, dtype=np.uint32)[:, None]
    array[0, 2048:] = 0  # Keeps the widest tile shorter than its raw form.
    array[-1] = np.arange(4096) % 50 == 0
    return array.ravel()


def has_header(**wanted):
    return lambda layout: all(getattr(layout.header, k) == v for k, v in wanted.items())


def is_ragged(layout):
    shapes = {tile.shape for tile in layout.tiles if tile.kind != RAW}
    return len(shapes) > 1 and any(columns % 8 for _, _, columns in shapes)


LOSSY, LOSSLESS = {"abs_error": 0.1}, {"lossless": True}
FLOATS = TYPES[-3:]
# Each case is an array, its settings, and a check that its stream has the feature it is named for.
CASES = {
    "bits b1": (field((24, 30)) > 60, {}, has_tile(kind=BITS)),
    **{f"bits {t}": (field((24, 30), t), LOSSLESS, has_tile(kind=BITS)) for t in TYPES[1:]},
    **{
        f"negative bits {t}": (-field((24, 30), t), LOSSLESS, has_tile(kind=BITS))
        for t in TYPES
        if t[0] in "if"
    },
    **{f"raw {t}": (noise(t), LOSSLESS, has_tile(kind=RAW)) for t in TYPES[1:]},
    **{f"grid {t}": (field((24, 30), t) - 50, LOSSY, has_tile(kind=GRID)) for t in FLOATS},
    **{
        f"{n} masks {t}": (masked(t, n), {**LOSSY, "keep": (-999,)}, has_tile(kind=GRID, masks=n))
        for t in FLOATS
        for n in range(1, 5)
    },
    "masks in a bits tile": (masked("f4", 1), LOSSLESS, has_tile(kind=BITS, masks=1)),
    **{
        f"patches {t}": (
            with_outliers(t),
            {"abs_error": 0.01},
            lambda layout: any(tile.patch_width for tile in layout.tiles),
        )
        for t in ("f2", "f4")
    },
    "patches over 32 bits": (
        with_outliers("f8"),
        LOSSY,
        lambda layout: any(tile.patch_width > 32 for tile in layout.tiles),
    ),
    "varying high plane": (
        field((24, 30), "f8", scale=1e11),
        LOSSY,
        lambda layout: any(t.kind == GRID and t.predictors[1] != FLAT for t in layout.tiles),
    ),
    "flat plane": (np.full((24, 30), 2.5, "f4"), LOSSY, has_tile(predictors=(FLAT,))),
    "two flat planes": (np.full(500, -(2**40)), {}, has_tile(predictors=(FLAT, FLAT))),
    "limits": (field((24, 30)), {**LOSSY, "limits": (20, 90)}, has_header(limits=(20, 90))),
    "ragged 1-d": (field((5003,)), LOSSY, is_ragged),
    "ragged 2-d": (field((70, 131)), LOSSY, is_ragged),
    "ragged 3-d": (field((19, 21, 37)), LOSSY, is_ragged),
    "5-d": (field((2, 3, 5, 9, 11)), LOSSY, has_header(shape=(2, 3, 5, 9, 11))),
    "N x 3": (field((5000, 3)), LOSSY, lambda layout: layout.header.view[3] == 3),
    "empty": (np.zeros((3, 0, 5), "f4"), LOSSY, lambda layout: not layout.tiles),
    "0-d": (np.array(1.25), LOSSY, has_header(shape=())),
    "big-endian": (field((24, 30), ">f4"), LOSSY, has_header(big_endian=True)),
    "Fortran order": (field((24, 30)).T, LOSSY, has_header(transposed=False, shape=(30, 24))),
}


@functools.cache
def encoded(name):
    array, settings, _ = CASES[name]
    return gpuzarr.compress(array, **settings)


@pytest.mark.parametrize("name", CASES)
def test_both_decoders_give_the_same_bits_for_each_feature(name):
    array, settings, has_feature = CASES[name]
    stream = encoded(name)
    assert has_feature(reference.layout(stream))
    result = reference.decode(stream)
    assert fingerprint(result) == fingerprint(gpuzarr.decompress(stream))
    if "abs_error" in settings:
        assert (result.dtype, result.shape) == (array.dtype, array.shape)
        np.testing.assert_allclose(
            result.astype("f8"), array.astype("f8"), rtol=0, atol=settings["abs_error"]
        )
    else:
        assert fingerprint(result) == fingerprint(array)


@with_each_decoder
def test_groups_of_every_width_decode_to_the_original(decode):
    array = every_width()
    stream = gpuzarr.compress(array)
    assert reference.group_widths(stream) == set(range(33))
    assert fingerprint(decode(stream)) == fingerprint(array)


def test_resealing_leaves_a_sound_stream_unchanged():
    assert [name for name in CASES if reseal(encoded(name)) != encoded(name)] == []


def anywhere_in_a_tile(layout, rng):
    tile = layout.tiles[rng.integers(len(layout.tiles))]
    return tile.offset + rng.integers(4 * (tile.words - 1))


def early_in_a_tile(layout, rng):
    """Descriptors, bitmaps and widths are a small share of a tile, and steer all its parsing."""
    tile = layout.tiles[rng.integers(len(layout.tiles))]
    return tile.offset + rng.integers(min(rng.choice([4, 64]), 4 * (tile.words - 1)))


def in_the_header(layout, rng):
    return rng.integers(4, layout.header_length - 4)


@pytest.mark.parametrize("choose", [anywhere_in_a_tile, early_in_a_tile, in_the_header])
def test_both_decoders_refuse_a_resealed_change_or_give_the_same_bits(choose):
    disagreements, refused = [], Counter()
    for name in CASES:
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        stream = encoded(name)
        layout = reference.layout(stream)
        for _ in range(40 if layout.tiles or choose is in_the_header else 0):
            at = int(choose(layout, rng))
            change = int(rng.choice([1 << rng.integers(8), rng.integers(1, 256)]))
            mutant = bytearray(stream)
            mutant[at] ^= change
            expected, actual = outcomes(reseal(mutant))
            refused[expected is None] += 1
            if expected != actual:
                verdicts = ["refuses" if r is None else "accepts" for r in (expected, actual)]
                disagreements.append(
                    f"{name}: byte {at} ^ {change:#x}: "
                    f"reference {verdicts[0]}, gpuzarr {verdicts[1]}"
                )
    assert not disagreements, "\n".join(disagreements)
    # Agreement would be empty if the changes never got past the checksums, or never did harm.
    assert min(refused[True], refused[False]) >= 50
