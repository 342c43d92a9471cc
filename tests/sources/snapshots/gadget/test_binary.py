import itertools
import struct

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.sources.opening import open_source
from tests.support.snapshots import (
    assert_same,
    counts_of,
    gadget_header,
    particles,
    record,
    shares,
    values_of,
    write_gadget,
)


@pytest.mark.parametrize(
    ("version", "order", "real", "ids", "files"),
    list(itertools.product((1, 2), "<>", ("f4", "f8"), ("u4", "u8"), (1, 12))),
)
def test_each_variant_reads(version, order, real, ids, files, tmp_path):
    """Of twelve files, some have no stars, and 10 must follow 9."""
    fields = particles(real=real, ids=ids)
    write_gadget(tmp_path / "snap", fields, files, order, version)
    assert_same(values_of(tmp_path), fields)
    source = open_source(tmp_path)
    header = source.groups["Header"]
    assert header["NumPart_ThisFile"] == header["NumPart_Total"] == [30, 50, 0, 0, 7, 0]
    assert (header["NumFilesPerSnapshot"], header["MassTable"][1], header["Time"]) == (1, 2.5, 0.5)
    assert source.warnings == source.not_carried == []


def test_any_range_reads_across_files(tmp_path):
    fields = particles((0, 9, 0, 0, 0, 0))
    write_gadget(tmp_path / "snap", fields, 4)
    array = open_source(tmp_path).arrays[0]
    for start, stop in itertools.combinations(range(10), 2):
        region = slice(start, stop), slice(1, 3)
        np.testing.assert_array_equal(array.reader.read(region), fields[array.path][region])


def test_unknown_blocks_are_kept_exactly(tmp_path, target):
    odd, gas = [b"abcde", b"fg"], np.random.default_rng(0).integers(2**32, size=30, dtype="u4")
    extra = {"INFO": odd, "XYZ": [half.tobytes() for half in np.split(gas, 2)], "../a": odd}
    write_gadget(tmp_path / "snap", particles(), 2, version=2, extra=extra)
    gpuzarr.compress_store(tmp_path / "snap", target, abs_error=1)
    store = zarr.open_group(target, mode="r")
    assert store["Blocks/INFO"][:].tobytes() == store["Blocks/..%2Fa"][:].tobytes() == b"abcdefg"
    assert store["Blocks/INFO"].attrs["BytesByFile"] == [5, 2]
    assert store["PartType0/XYZ"][:].tobytes() == gas.tobytes()


@pytest.mark.parametrize("order", "<>")
def test_the_info_block_gives_the_others_their_shapes(order, tmp_path, target):
    fields, chance = particles((6, 4, 0, 0, 4, 2)), np.random.default_rng(0)
    blocks = {
        "Zs": ("Zs", "FLOATN", "f4", (11,), (0, 4)),
        "AGE": ("StellarFormationTime", "FLOAT", "f4", (), (4, 5)),
        "BHPC": ("BHPC", "LONG", "u4", (), (5,)),
    }
    info, extra, expected = b"", {}, dict(fields)
    for label, (name, kind, dtype, row, types) in blocks.items():
        words = label.ljust(4).encode(), kind.ljust(8).encode(), max(row, default=1)
        info += struct.pack(f"{order}4s8s7i", *words, *(number in types for number in range(6)))
        own = {
            f"PartType{n}/{name}": chance.uniform(1, 99, (counts_of(fields)[n], *row)).astype(dtype)
            for n in types
        }
        halves = (share.values() for share in shares(own, 2))
        extra[label] = [b"".join(a.astype(order + dtype).tobytes() for a in h) for h in halves]
        expected |= own
    paths = write_gadget(tmp_path / "snap", fields, 2, order, 2, {"INFO": [info] * 2} | extra)
    assert_same(values_of(paths[0]), expected | {"Blocks/INFO": np.frombuffer(info * 2, "u1")})
    gpuzarr.compress_store(paths[0], target, preset="cosmology")
    assert zarr.open_group(target)["PartType4/Zs"][:].tolist() == expected["PartType4/Zs"].tolist()
    paths[1].write_bytes(paths[1].read_bytes()[:-28])
    with pytest.raises(JobError, match=r"snap\.1 is truncated: it lacks block BHPC"):
        open_source(paths[0])


def test_two_metals_are_not_taken_for_one_in_double_precision(tmp_path):
    metals = np.random.default_rng(0).random((37, 2), "f4").tobytes()
    [path] = write_gadget(tmp_path / "snap", particles(), version=2, extra={"Z": [metals]})
    assert values_of(path)["Blocks/Z"].tobytes() == metals


def test_format_1_names_no_block_whose_place_is_uncertain(tmp_path):
    lengths = np.arange(30, dtype="f4")
    extra = {"A": [lengths.tobytes()], "B": [(-lengths).tobytes()], "C": [b"odd"]}
    write_gadget(tmp_path / "snap", particles(), extra=extra)
    found = values_of(tmp_path)
    np.testing.assert_array_equal(found["PartType0/Block1"], lengths)
    np.testing.assert_array_equal(found["PartType0/Block2"], -lengths)
    assert found["Blocks/Block3"].tobytes() == b"odd"


def test_a_total_has_a_high_word(tmp_path):
    counts, high = (0, 5, 0, 0, 0, 0), (0, 1, 0, 0, 0, 0)
    write_gadget(tmp_path / "snap", particles(counts), high=high)
    source = open_source(tmp_path)
    assert "4,294,967,301 of PartType1, but there are 5" in source.warnings[0]
    assert source.groups["Header"]["NumPart_Total_Claimed"][1] == 4_294_967_301
    assert source.groups["Header"]["NumPart_Total_HighWord"] == [0] * 6


@pytest.mark.parametrize(("third", "high"), [(0, 1), (1, 0)])
def test_over_four_billion_particles_read_though_their_markers_wrap(third, high, tmp_path):
    """The files are holes, but for their markers and the last ID. N-GenIC has no high words."""
    for number, count in enumerate((2**31, 2**31 + 5)):
        header = gadget_header(
            [0, count, 0, 0, 0, 0], [0, 5, third, 0, 0, 0], 2, high=(0, high, 0, 0, 0, 0)
        )
        with (tmp_path / f"snap.{number}").open("wb") as file:
            file.write(record(header))
            for nbytes in (12 * count, 12 * count, 8 * count):
                marker = struct.pack("<I", nbytes % 2**32)
                file.write(marker)
                file.seek(nbytes - 8, 1)
                file.write(struct.pack("<Q", 2**32 + 5) + marker)
    source, total = open_source(tmp_path), 4_294_967_301
    assert [array.shape for array in source.arrays] == [(total, 3), (total, 3), (total,)]
    assert source.arrays[2].reader.read((slice(total - 2, total),)).tolist() == [0, total]
    header = source.groups["Header"]
    counts = [header[f"NumPart_{name}"][1] for name in ("ThisFile", "Total", "Total_HighWord")]
    assert (counts, source.warnings) == ([total, 5, 1], [])


def test_a_cut_out_converts_with_a_warning(tmp_path, target):
    [path] = write_gadget(tmp_path / "snap", particles(), totals=[30, 5000, 9, 0, 7, 0])
    report = gpuzarr.compress_store(path, target, preset="cosmology")
    assert "5,000 of PartType1, but there are 50; 9 of PartType2" in report.warnings[0]
    assert zarr.open_group(target)["Header"].attrs["NumPart_Total"] == [30, 50, 0, 0, 7, 0]


def changed(offset, number):
    return lambda content: content[:offset] + struct.pack("<I", number) + content[offset + 4 :]


# Each of the three files has 17 particles.
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "truncated: block ID takes 68 bytes, but only 59 remain"),
        (lambda content: content[:-76], "truncated: it ends before block ID"),
        (lambda content: content[:100], "truncated: the header takes 256 bytes"),
        (lambda content: b"", "is empty"),
        (lambda content: content + b"\0", "truncated"),
        (changed(260, 255), "markers of the header disagree, 256 before it and 255 after"),
        (changed(472, 7), "markers of block POS disagree, 204 before it and 7 after"),
        (changed(264, 200), "record marker: block POS is marked as 200 bytes"),
        (changed(8, 2**31), "count of 2,147,483,648 particles .* more than the file holds"),
        (changed(80, 0x3FF00000), "another snapshot .* its Time is 1.0, not 0.5"),
    ],
)
def test_damage_is_named_with_its_file_and_nothing_is_written(damage, message, tmp_path, target):
    paths = write_gadget(tmp_path / "snap", particles((0, 51, 0, 0, 0, 0)), 3)
    paths[1].write_bytes(damage(paths[1].read_bytes()))
    with pytest.raises(JobError, match=rf"snap\.1 .*{message}"):
        gpuzarr.compress_store(paths[0], target, preset="cosmology")
    assert not target.exists()


@pytest.mark.parametrize(("version", "cut"), [(1, 68), (2, 84)])
def test_a_file_that_lacks_the_last_block_of_the_others_is_truncated(version, cut, tmp_path):
    paths = write_gadget(tmp_path / "snap", particles(), 2, version=version)
    paths[1].write_bytes(paths[1].read_bytes()[:-cut])
    with pytest.raises(JobError, match=r"snap\.1 is truncated: it lacks block RHO"):
        open_source(tmp_path)


def test_files_of_two_precisions_are_refused(tmp_path):
    single = write_gadget(tmp_path / "snap", particles(), 2)[0].read_bytes()
    write_gadget(tmp_path / "snap", particles(real="f8"), 2)[0].write_bytes(single)
    with pytest.raises(JobError, match=r"snap\.1 has block POS in another precision than snap\.0"):
        open_source(tmp_path)


def test_raw_values_may_begin_like_a_snapshot(tmp_path):
    np.arange(256, 260, dtype="<u4").tofile(tmp_path / "raw")
    assert open_source(tmp_path / "raw", shape=4, dtype="u4").arrays[0].shape == (4,)
