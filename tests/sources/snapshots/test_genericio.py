import itertools
import struct

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.sources.opening import open_source
from tests.support.snapshots import assert_same, hacc_variables, sealed, values_of, write_genericio

VARIABLES = hacc_variables(24)
FIELDS = {
    "PartType1/Coordinates": np.stack([VARIABLES[name] for name in "xyz"], axis=1),
    "PartType1/Velocities": np.stack([VARIABLES[f"v{name}"] for name in "xyz"], axis=1),
    "PartType1/ParticleIDs": VARIABLES["id"],
    "PartType1/Potential": VARIABLES["phi"],
    "PartType1/mask": VARIABLES["mask"],
}


def particles_in(path):
    return {name: values for name, values in values_of(path).items() if name.startswith("Part")}


@pytest.fixture
def path(tmp_path):
    write_genericio(tmp_path / "m000.499", VARIABLES, [10, 0, 14])
    return tmp_path / "m000.499"


@pytest.fixture
def partitions(tmp_path):
    for number in range(12):
        own = {name: values[2 * number : 2 * number + 2] for name, values in VARIABLES.items()}
        write_genericio(tmp_path / f"m000.499#{number}", own, [2], ranks=12)
    write_genericio(tmp_path / "m000.499", {"$partition": np.arange(12, dtype="i4")}, [12])
    return tmp_path / "m000.499"


@pytest.mark.parametrize(("order", "table"), list(itertools.product("<>", (None, b""))))
def test_each_variant_reads(order, table, path):
    write_genericio(path, VARIABLES, [10, 0, 14], order, filter_name=table)
    assert_same(particles_in(path), FIELDS)
    assert values_of(path)["Ranks/Count"].tolist() == [10, 0, 14]
    assert open_source(path).groups["Header"]["BoxSize"] == 100


def test_any_range_reads_across_ranks(path):
    [array] = [array for array in open_source(path).arrays if array.path.endswith("Velocities")]
    for start, stop in itertools.combinations(range(25), 2):
        region = slice(start, stop), slice(1, 3)
        np.testing.assert_array_equal(array.reader.read(region), FIELDS[array.path][region])


@pytest.mark.parametrize("has_index", [True, False])
def test_partitions_are_joined_and_a_missing_one_is_an_error(has_index, partitions):
    if not has_index:
        partitions.unlink()
    ways = partitions, partitions.parent, f"{partitions}#7"
    for given in ways:
        assert_same(particles_in(given), FIELDS)
    partitions.with_name("m000.499#3").unlink()
    for given in ways:
        with pytest.raises(JobError, match="#3 is missing" if has_index else "11 of the run's 12"):
            open_source(given)


def test_every_flipped_byte_is_caught(path):
    write_genericio(path, {name: VARIABLES[name][:5] for name in "xyz"}, [2, 3])
    content = path.read_bytes()
    for offset in range(8, len(content)):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :])
        with pytest.raises(JobError, match=r"m000\.499 is .*damaged"):
            values_of(path)


def test_a_damaged_block_that_spans_shards_is_never_published(path, target):
    content = path.read_bytes()
    offset = content.index(VARIABLES["y"][10].tobytes())
    path.write_bytes(content[:offset] + bytes(4) + content[offset + 4 :])
    settings = {"lossless": True, "fields": {"PartType1/Coordinates": {"shards": (4, 3)}}}
    for _ in range(2):
        with pytest.raises(JobError, match=r"the block of y at byte .* fails its checksum"):
            gpuzarr.compress_store(path, target, **settings)
    assert not (target / "zarr.json").exists()
    path.write_bytes(content)
    gpuzarr.compress_store(path, target, overwrite=True, **settings)
    stored = zarr.open_group(target)["PartType1/Coordinates"][:]
    np.testing.assert_array_equal(stored, FIELDS["PartType1/Coordinates"])


def test_a_truncated_file_and_a_count_beyond_it_are_errors(path):
    content = path.read_bytes()
    length, count = struct.unpack_from("<Q", content, 8)[0], 168 + 9 * 272 + 24
    header = content[:count] + struct.pack("<Q", 2**63) + content[count + 8 : length]
    for damaged in (content[:-1], sealed(header) + content[length + 8 :]):
        path.write_bytes(damaged)
        with pytest.raises(JobError, match=r"m000\.499 is truncated, or its count is too large"):
            open_source(path)


def test_compressed_blocks_are_refused(path):
    write_genericio(path, VARIABLES, [24], filter_name=b"BLOSC")
    with pytest.raises(JobError, match="compressed with BLOSC"):
        open_source(path)
