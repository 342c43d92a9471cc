"""gpuzarr and the reference decoder agree on dense spans, pointwise bounds and the later types."""

import functools
import zlib
from collections import Counter

import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from tests.format.decoders import fingerprint, outcomes
from tests.format.samples import field, has_tile, masked, with_outliers
from tests.format.small_tiles import compress_in_tiles
from tests.reference import decoder as reference
from tests.reference.decoder import BITS, FLAT, GRID, POINTWISE, RAW, SHARED
from tests.support import awkward
from tests.support.checks import assert_in_bound
from tests.support.tampering import reseal

BFLOAT16 = ml_dtypes.bfloat16
LOSSY, LOSSLESS, RELATIVE = {"abs_error": 0.1}, {"lossless": True}, {"pointwise_error": 0.02}


def shared_planes(stream):
    return [p for span in reference.layout(stream).dense_spans for p in span.planes.values()]


def has_stub(**wanted):
    def check(stream):
        stubs = [stub for span in reference.layout(stream).dense_spans for stub in span.stubs]
        return any(all(getattr(s, k) == v for k, v in wanted.items()) for s in stubs)

    return check


def has_weights_for(*kinds):
    return lambda stream: any(
        all(kind in plane.filters and plane.filters[kind].weights.size for kind in kinds)
        for plane in shared_planes(stream)
    )


def has_spans(check):
    return lambda stream: check(reference.layout(stream).dense_spans)


def has_gap(stream):
    return max(reference.gaps(stream)) > 0


def has_patches(stream):
    spans = reference.layout(stream).dense_spans
    return any(stub.patch_width for span in spans for stub in span.stubs)


def lacks_along_every_axis(stream):
    layout = reference.layout(stream)
    shapes = [stub.shape for span in layout.dense_spans for stub in span.stubs]
    return (np.min(shapes, axis=0) < layout.header.frame).all()


def has_plain_bits_for_three_rounds(stream):
    return any(plane.frequencies[:, 48:].any() for plane in shared_planes(stream))


def has_many_tables(stream):
    return any(
        len(p.frequencies) > 32 and len(np.unique(p.frequencies, axis=0)) > 8
        for p in shared_planes(stream)
    )


def has_both_kinds_of_span(stream):
    layout = reference.layout(stream)
    return len(layout.tiles) > 32 and len(layout.dense_spans) == 1


def overwritten(array, where, values):
    array[where] = values
    return array


def random_words(shape):
    return np.random.default_rng(5).integers(0, 2**32, shape, "u4")


def waves(shape, dtype):
    return (awkward.field(shape, "f8") + 1j * awkward.field(shape, "f8", seed=1)).astype(dtype)


def growing_noise():
    sizes = 2.0 ** np.linspace(0, 20, 32)[:, None, None]
    return (np.random.default_rng(6).standard_normal((32, 16, 24)) * sizes).astype("i4")


SMALL = (1, 8, 16)
# An array, its settings, a tile shape or None for the encoder's own, and a check that the stream
# has the feature that it is named for.
CASES = {
    "1-d": (field((5003,)), LOSSY, None, has_weights_for(1)),
    "2-d": (field((70, 131)), LOSSY, None, has_weights_for(1, 3)),
    "3-d": (field((19, 21, 37)), LOSSY, None, has_weights_for(3, 7)),
    "N x 3": (field((400, 3)), LOSSY, None, has_spans(lambda spans: len(spans[0].stubs) == 3)),
    "ragged": (field((7, 13, 21)), LOSSY, (3, 5, 8), lacks_along_every_axis),
    "one column": (field((40, 40, 1)), LOSSY, (8, 8, 8), has_stub(shape=(8, 8, 1))),
    "one row": (field((40, 1, 40)), LOSSY, (8, 8, 8), has_stub(shape=(8, 1, 8))),
    "three spans": (field((50, 90)), LOSSY, (1, 8, 8), has_spans(lambda spans: len(spans) == 3)),
    "a fast span beside a dense one": (
        overwritten(field((33, 64), "u4"), 32, random_words(64)),
        {},
        (1, 1, 64),
        has_both_kinds_of_span,
    ),
    "stubs left out": (field((24, 30)), LOSSY, SMALL, has_spans(lambda s: s[0].stub_map == 1)),
    "no shared plane": (
        np.full((24, 30), 2.5, "f4"),
        LOSSY,
        SMALL,
        has_spans(lambda spans: not spans[0].planes),
    ),
    "flat lane": (
        overwritten(field((40, 48)), np.s_[8:16], 7),
        LOSSY,
        SMALL,
        has_stub(predictors=(FLAT,)),
    ),
    "raw lane": (
        overwritten(field((40, 48), "u4"), np.s_[8:16, :16], random_words((8, 16))),
        {},
        SMALL,
        has_stub(kind=RAW),
    ),
    "many contexts": (growing_noise(), {}, (1, 16, 24), has_many_tables),
    "wide numbers": (random_words((40, 48)) >> 5, {}, SMALL, has_plain_bits_for_three_rounds),
    "gap in ranks": (awkward.field((40, 48)), LOSSLESS, SMALL, has_gap),
    "gap in pointwise codes": (awkward.field((40, 48)), RELATIVE, SMALL, has_gap),
    "two planes": (field((40, 48), "f8"), LOSSLESS, SMALL, has_stub(predictors=(SHARED, SHARED))),
    "high plane alone": (
        field((40, 48), "i8") << 32,
        {},
        SMALL,
        has_stub(predictors=(FLAT, SHARED)),
    ),
    "bool": (field((40, 48)) > 60, {}, SMALL, has_stub(kind=BITS)),
    **{t: (-field((40, 48), t), {}, SMALL, has_stub(kind=BITS)) for t in ("i1", "u2", "u8")},
    **{
        f"{name} {np.dtype(t)}": (make((40, 48), t), bound, SMALL, has_stub(kind=kind))
        for make, types in [(awkward.field, ["f2", BFLOAT16, "f4", "f8"]), (waves, ["c8", ">c16"])]
        for t in types
        for name, bound, kind in [
            ("absolute", LOSSY, GRID),
            ("pointwise", RELATIVE, GRID),
            ("lossless", LOSSLESS, BITS),
        ]
    },
    "complex N x 3": (
        waves((300, 3), "c8"),
        LOSSY,
        None,
        has_spans(lambda spans: len(spans[0].stubs) == 6),
    ),
    **{
        f"masks {t}": (masked(t, 4), {**bound, "keep": (-999,)}, None, has_stub(masks=4))
        for t, bound in [("f2", LOSSY), ("f4", RELATIVE), ("f8", LOSSY)]
    },
    "patches": (with_outliers("f8"), LOSSY, SMALL, has_patches),
    "pointwise patches": (
        overwritten(field((40, 48)), np.s_[::7, ::9], 1e-40),
        RELATIVE,
        SMALL,
        has_patches,
    ),
}


@functools.cache
def encoded(name, mode="dense"):
    array, settings, tile_shape, _ = CASES[name]
    if tile_shape is None:
        return gpuzarr.compress(array, **settings, mode=mode)
    return compress_in_tiles(array, tile_shape, **settings, mode=mode)


@pytest.mark.parametrize("name", CASES)
def test_both_decoders_give_the_same_bits_for_each_feature_in_each_mode(name):
    array, settings, _, has_feature = CASES[name]
    assert has_feature(encoded(name))
    result = reference.decode(encoded(name))
    assert result.dtype == array.dtype
    assert_in_bound(result, array, settings)
    assert fingerprint(gpuzarr.decompress(encoded(name))) == fingerprint(result)
    assert outcomes(encoded(name, "fast")) == [fingerprint(result)] * 2


def test_a_pointwise_stream_has_grid_tiles_in_the_fast_mode_too():
    layout = reference.layout(encoded("pointwise float32", "fast"))
    assert layout.header.bound_kind == POINTWISE
    assert has_tile(kind=GRID)(layout)


def test_resealing_restores_the_checksum_of_every_span():
    for name in CASES:
        stream = bytearray(encoded(name))
        for span in reference.layout(encoded(name)).dense_spans:
            stream[span.offset + 4 * span.words - 1] ^= 1
        assert reseal(stream) == encoded(name), name


# Altered streams

ALTERED = ["ragged", "raw lane", "patches", "two planes", "pointwise bfloat16", "flat lane"]
PARTS = ["stub map", "stubs", "count", "first words", "filters", "tables", "states", "halves"]


def bits_of(part, span, rng):
    if part == "stub map":
        return range(8 * span.offset + 32, 8 * span.offset + 64)
    planes = list(span.planes.values())
    if part == "stubs":
        return range(8 * span.offset + 64, planes[0].parts["count"].start)
    return planes[rng.integers(len(planes))].parts[part]


@functools.cache
def mutants(part):
    """Streams with a flipped bit and sound checksums, and what the reference makes of each."""
    rng, found = np.random.default_rng(zlib.crc32(part.encode())), []
    for name in ALTERED:
        span = reference.layout(encoded(name)).dense_spans[0]
        for _ in range(30 if part in ("stubs", "filters", "tables") else 8):
            bit, mutant = rng.choice(bits_of(part, span, rng)), bytearray(encoded(name))
            mutant[bit // 8] ^= 1 << bit % 8
            found.append((f"{name}: bit {bit}", reseal(mutant), outcomes(reseal(mutant))[0]))
    return found


@pytest.mark.parametrize("part", PARTS)
def test_resealed_damage_is_an_error_or_decodes_as_the_page_says(part, instruction_set):
    refused = Counter()
    for label, stream, expected in mutants(part):
        refused[expected is None] += 1
        if expected is None:
            with pytest.raises(gpuzarr.CorruptStreamError, match="malformed"):
                gpuzarr.decompress(stream)
        else:
            assert fingerprint(gpuzarr.decompress(stream)) == expected, label
    assert refused[True]
    assert refused[False] or part not in ("stubs", "first words", "tables")


@pytest.mark.parametrize("name", ["pointwise bfloat16", "pointwise complex64", "raw lane"])
def test_both_decoders_agree_on_every_resealed_flip_in_the_header(name):
    for bit in range(32, 8 * (reference.layout(encoded(name)).header_length - 4)):
        mutant = bytearray(encoded(name))
        mutant[bit // 8] ^= 1 << bit % 8
        expected, actual = outcomes(reseal(mutant))
        assert actual == expected, bit
