"""A chunk that is stored as a slab of a lattice decodes to the very values of the plain codec."""

import math
from fractions import Fraction

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.codecs.lattice import foldings, unfolded
from gpuzarr.format.settings import check_settings
from tests.codecs.test_pipeline import gpu_buffers  # noqa: F401
from tests.reference import decoder
from tests.support.lattices import SIDE, displaced, lattice_fields
from tests.support.snapshots import write_hdf5


def streams_of(positions, **given):
    for slab, own in foldings(positions, SIDE, check_settings(**given)):
        yield gpuzarr.compress(slab, **given | {"mode": own.mode})


def decoded(stream):
    found = gpuzarr.inspect(stream)
    return unfolded(gpuzarr.decompress(stream), found.abs_error, found.limits)


def with_awkward_values(positions, low, box):
    """Puts the box's ends, their neighbours and a NaN among the particles that cross its faces."""
    number, chance = positions.dtype.type, np.random.default_rng(2)
    first, last = number(low), number(low + box)
    near = np.flatnonzero(np.abs((positions.ravel() - low) / box - 0.5) > 0.45)
    values = [first, last, np.nextafter(first, last), np.nextafter(last, first), np.nan]
    values += [-0.0, 1e-42] * (low == 0)
    positions.ravel()[chance.choice(near, 20 * len(values), replace=False)] = values * 20
    return positions


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4"])
@pytest.mark.parametrize(("low", "box"), [(0, 100.0), (-0.5, 1.0), (0, 6.2831853071), (1e4, 3.3)])
@pytest.mark.parametrize("share", [1e-9, 5e-8, 5e-7, 2**-20, 1e-4, 0.02, 0.7])
def test_the_bound_and_the_box_hold_after_unwrapping_and_wrapping(dtype, low, box, share):
    positions = with_awkward_values(displaced(SIDE, dtype, low, box), low, box)
    given = {"abs_error": share * box, "limits": (low, low + box), "keep": [0, low + 0.999 * box]}
    [stream] = streams_of(positions, **given)
    found, plain = decoded(stream), gpuzarr.decompress(gpuzarr.compress(positions, **given))
    assert found.astype(dtype).tobytes() == plain.tobytes()

    before, after = positions.astype("f8").ravel(), found.astype("f8").ravel()
    assert np.array_equal(np.isnan(before), np.isnan(after))
    worst = np.argsort(np.nan_to_num(np.abs(before - after)))[-20:]
    errors = [Fraction(before[n]) - Fraction(after[n]) for n in worst if before[n] == before[n]]
    assert max(map(abs, errors)) <= Fraction(share * box)
    was_inside = (low <= before) & (before < low + box)
    assert ((low <= after) & (after < low + box))[was_inside].all()


def test_unwrapping_follows_its_written_rule_and_saves_space():
    positions, given = displaced(), {"abs_error": 0.01, "limits": (0, 100)}
    [stream] = streams_of(positions, **given)
    assert len(stream) < 0.96 * len(gpuzarr.compress(positions.reshape(16, 16, 16, 3), **given))

    values, step = decoder.decode(stream), np.frombuffer(stream[32:40], "<f8")[0]
    turns = (values < np.float32(0 - step)).astype(int) - (values > np.float32(100 + step))
    assert values.shape == (1, 16, 16, 16, 3)
    assert {-1, 0, 1} == set(turns.ravel())
    codes = np.rint(values.astype("f8") / step) + turns * (math.ceil(100 / step) + 3)
    wrapped = np.where(turns, codes.astype("f4") * np.float32(step), values)
    assert np.array_equal(wrapped.reshape(-1, 3), decoded(stream))


@pytest.mark.parametrize("stray", [-3.0, 250.0, np.inf])
def test_a_position_outside_the_box_stays_there(stray):
    positions = displaced()
    positions[77, 1] = stray
    [stream] = streams_of(positions, abs_error=0.01, limits=(0, 100))
    np.testing.assert_allclose(decoded(stream), positions, rtol=0, atol=0.01)


def test_every_stream_for_the_archive_mode_holds_the_bound():
    positions = displaced()
    streams = list(streams_of(positions, abs_error=0.01, limits=(0, 100), mode="archive"))
    assert len(streams) == 2
    for stream in streams:
        assert np.abs(decoded(stream).astype("f8") - positions).max() <= 0.01


def test_an_unwrapped_stream_without_a_box_is_damage():
    with pytest.raises(gpuzarr.CorruptStreamError, match="no periodic box"):
        decoded(gpuzarr.compress(np.ones((1, 2, 2, 2, 3), "f4"), abs_error=0.1))


@pytest.fixture(params=[3, 2], ids="format {}".format)
def stores(request, tmp_path):
    """An array of positions in chunks of five planes, and the values that it is to give."""
    fields = lattice_fields()
    [file] = write_hdf5(tmp_path / "snap", fields)
    options = {"abs_error": 0.01, "chunks": (1280, 3), "zarr_format": request.param}
    gpuzarr.compress_store(file, tmp_path / "s.zarr", order="ids", **options)
    array = zarr.open_array(tmp_path / "s.zarr/PartType1/Coordinates")
    assert "'lattice': 16" in str(array.metadata.to_dict())
    return array, gpuzarr.decompress(gpuzarr.compress(displaced(), abs_error=0.01, limits=(0, 100)))


SELECTIONS = [..., np.s_[1270:1290], np.s_[4000::7, 1], np.s_[5, 2]]


def test_every_reader_gets_true_rows(stores):
    array, expected = stores
    for selection in SELECTIONS:
        assert np.array_equal(array[selection], expected[selection])
        assert np.array_equal(gpuzarr.read(array, selection), expected[selection])


@pytest.mark.usefixtures("gpu_buffers")
def test_a_gpu_gets_the_same_rows(stores, cupy):
    array, expected = stores
    for selection in SELECTIONS[:3]:
        assert np.array_equal(gpuzarr.read(array, selection, "cuda").get(), expected[selection])
    with zarr.config.enable_gpu():
        found = zarr.open_array(array.store_path)[1000:1500]
    assert np.array_equal(found.get(), expected[1000:1500])


def test_a_write_through_zarr_moves_no_other_value(stores):
    array, expected = stores
    array[100:102] = expected[100:102] = np.nan
    assert np.array_equal(array[...], expected, equal_nan=True)
    assert np.array_equal(gpuzarr.read(array), expected, equal_nan=True)
