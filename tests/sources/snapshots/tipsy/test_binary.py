import itertools
import struct

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.pipelines.export.decompress import decompress_store
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.snapshots.tipsy import arrays as tipsy_arrays
from tests.support.snapshots import assert_same, values_of, write_tipsy

IDS = np.arange(60) * 1001


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.00128"


def side_array(path, name):
    found = values_of(path)
    return np.concatenate([found[f"PartType{number}/{name}"] for number in (0, 1, 4)])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("precisions", [("f4", "f4"), ("f8", "f4"), ("f8", "f8")])
def test_each_variant_reads(order, precisions, path):
    fields = write_tipsy(path, order, *precisions)
    assert_same(values_of(path), fields)
    assert open_source(path).groups["Header"]["NumPart_Total"] == [20, 35, 0, 0, 5, 0]


def test_a_header_without_padding_reads(path):
    fields = write_tipsy(path, "<", padding=0)
    assert_same(values_of(path), fields)


def test_a_run_in_two_dimensions_reads(path):
    fields, content = write_tipsy(path), path.read_bytes()
    path.write_bytes(content[:12] + struct.pack(">i", 2) + content[16:])
    assert_same(values_of(path), fields)


@pytest.mark.parametrize("is_text", [False, True])
def test_an_array_of_vectors_is_kept(is_text, path, target):
    write_tipsy(path)
    values = np.random.default_rng(0).random(180, "f4")
    text = "\n".join(map(str, [60, *values.tolist()])).encode()
    binary = struct.pack(">i", 60) + values.astype(">f4").tobytes()
    path.with_name(f"{path.name}.acc2").write_bytes(text if is_text else binary)
    assert gpuzarr.compress_store(path, target, preset="cosmology").not_carried == ()
    np.testing.assert_array_equal(zarr.open_group(target)["Blocks/acc2"][:], values)


def test_the_parameters_tell_which_vector_is_double(path):
    fields = write_tipsy(path, velocities="f8")
    path.with_suffix(".param").write_text("bDoubleVel = 1")
    assert_same(values_of(path), fields)


@pytest.mark.parametrize(("order", "size"), list(itertools.product("<>", "48")))
def test_binary_ids_read(order, size, path):
    write_tipsy(path)
    content = struct.pack(f"{order}i", 60) + IDS.astype(f"{order}i{size}").tobytes()
    path.with_name(f"{path.name}.iord").write_bytes(content)
    np.testing.assert_array_equal(side_array(path, "ParticleIDs"), IDS)


@pytest.mark.parametrize(("start", "gap", "end"), [("", "\n", "\n"), ("\ufeff ", " \r\n", "")])
def test_ids_as_text_read_in_pages(start, gap, end, path, monkeypatch):
    monkeypatch.setattr(tipsy_arrays, "_PAGE_BYTES", 50)
    write_tipsy(path)
    text = start + gap.join(map(str, [60, *(IDS + 2**60)])) + end
    path.with_name(f"{path.name}.iord").write_text(text)
    np.testing.assert_array_equal(side_array(path, "ParticleIDs"), IDS + 2**60)


def test_other_arrays_are_kept_exactly_and_other_files_are_named(path, target):
    write_tipsy(path)
    fractions = np.random.default_rng(0).random(60)
    path.with_name(f"{path.name}.HI").write_text("\n".join(map(str, [60, *fractions])))
    path.with_name(f"{path.name}.stat").write_text("Grp N_tot")
    [note] = gpuzarr.compress_store(path, target, preset="cosmology").not_carried
    assert note.startswith("run.00128.stat")
    np.testing.assert_array_equal(zarr.open_group(target)["PartType1/HI"][:], fractions[20:55])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"60\n1\n2\n", "is truncated: it has 2 numbers for 60 particles"),
        (b"60" + b"\nx" * 60, "has a bad number"),
        (struct.pack(">60i", *[60] * 60), "is truncated"),
    ],
)
def test_damaged_ids_are_an_error(content, message, path):
    write_tipsy(path)
    path.with_name(f"{path.name}.iord").write_bytes(content)
    with pytest.raises(JobError, match=rf"run\.00128\.iord {message}"):
        open_source(path)


@pytest.mark.parametrize("cut", [1, 4, 44])
def test_a_truncated_file_is_an_error(cut, path):
    write_tipsy(path)
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(JobError, match=r"run\.00128 is truncated.* counts 60 particles"):
        open_source(path)


@pytest.mark.parametrize("low", [-0.5, 0.0])
def test_positions_stay_in_the_box_wherever_its_corner_is(low, path, target):
    write_tipsy(path, low=low)
    path.with_suffix(".param").write_text("bPeriodic = 1 # yes\r\ndPeriod=1.0\r\n")
    path.with_name("other.param").write_text("bPeriodic = 1\ndPeriod = 7")
    gpuzarr.compress_store(path, target, abs_error=0.29)
    positions = zarr.open_group(target)["PartType1/Coordinates"][:]
    assert low <= positions.min() < positions.max() < low + 1


@pytest.mark.filterwarnings("ignore")
def test_pynbody_opens_the_restored_file_of_a_snapshot_with_no_ids(path, target, tmp_path):
    import pynbody  # here, as it would add seconds to every collection

    fields = write_tipsy(path)
    gpuzarr.compress_store(path, target, lossless=True)
    assert "row numbers" in decompress_store(target, tmp_path / "back.hdf5").warnings[0]
    restored = pynbody.load(tmp_path / "back.hdf5")
    np.testing.assert_array_equal(restored.star["pos"], fields["PartType4/Coordinates"])
    assert sorted(restored["iord"]) == list(range(60))
