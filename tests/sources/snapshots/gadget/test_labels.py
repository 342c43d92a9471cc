"""Format 1's blocks, which have no labels, and Gadget-4's variants of both formats."""

import json
import struct

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, UsageError
from gpuzarr.sources.opening import open_source
from tests.support.snapshots import (
    MASS_TABLE,
    assert_same,
    counts_of,
    particles,
    record,
    shares,
    values_of,
)

FIRST = ["Coordinates", "Velocities", "ParticleIDs"]
USUAL = ["Masses", "InternalEnergy", "Density"]
COOLING = ["ElectronAbundance", "NeutralHydrogenAbundance", "SmoothingLength"]
GIZMO = ["ParticleChildIDsNumber", "ParticleIDGenerationNumber"]
LIST = "POS,VEL,ID,MASS,U,RHO,NE,NH,HSML"


def gadget2_header(own, totals, files, order, cooling=0, masses=MASS_TABLE):
    numbers = (*own, *masses, 1, 0, 0, 0, *totals, cooling, files, 100, 0.3, 0.7, 0.7)
    return struct.pack(f"{order}6I6d2d2i6I2i4d", *numbers).ljust(256, b"\0")


def gadget4_header(own, totals, files, order, types=6, trees="2q", count="q"):
    own, totals, masses = (([*part, 0, 0])[:types] for part in (own, totals, MASS_TABLE))
    numbers = (*own, *totals, *masses, 0.5, 1, 100, files, *[0, 0] * bool(trees))
    return struct.pack(f"{order}{types}{count}{types}q{types}d3di4x{trees}", *numbers)


def write(stem, fields, names, header=gadget2_header, files=1, order="<", labels=(), **options):
    for index, own in enumerate(shares(fields, files)):
        blocks = [header(counts_of(own), counts_of(fields), files, order, **options)]
        for name in names:
            arrays = (values for path, values in sorted(own.items()) if path.endswith(f"/{name}"))
            blocks.append(b"".join(a.astype(a.dtype.newbyteorder(order)).tobytes() for a in arrays))
        tags = [record(label.ljust(4).encode() + bytes(4), order) for label in labels]
        pairs = zip(tags or [b""] * len(blocks), blocks, strict=True)
        content = b"".join(tag + record(block, order) for tag, block in pairs if block)
        stem.with_name(stem.name + f".{index}" * (files > 1)).write_bytes(content)
    return stem


def with_gas(fields, names=COOLING):
    chance, count = np.random.default_rng(1), counts_of(fields)[0]
    return fields | {f"PartType0/{name}": chance.random(count, "f4") for name in names if count}


@pytest.mark.parametrize("cooling", [0, 1])
@pytest.mark.parametrize("counts", [(30, 50, 0, 0, 7, 0), (30, 0, 0, 0, 0, 0)])
def test_blocks_after_the_densities_are_not_guessed(cooling, counts, tmp_path):
    fields = with_gas(particles(counts))
    path = write(tmp_path / "snap", fields, FIRST + USUAL + COOLING, cooling=cooling)
    for number, name in enumerate(COOLING, 1):
        fields[f"PartType0/Block{number}"] = fields.pop(f"PartType0/{name}")
    assert_same(values_of(path), fields)
    [warning] = open_source(path).warnings
    assert "follows block RHO" in warning
    assert "as in blocks='POS,VEL,ID," in warning


def test_a_lone_block_after_the_densities_is_the_smoothing_length(tmp_path):
    fields = with_gas(particles(), ["SmoothingLength"])
    path = write(tmp_path / "snap", fields, [*FIRST, *USUAL, "SmoothingLength"])
    assert_same(values_of(path), fields)
    assert open_source(path).warnings == []


@pytest.mark.parametrize("ids", ["u4", "u8"])
@pytest.mark.parametrize("most", [1, 99])
@pytest.mark.parametrize(
    "counts", [(30, 50, 0, 0, 7, 0), (30, 30, 0, 0, 0, 0), (30, 0, 0, 0, 0, 0), (0, 0, 9, 0, 0, 0)]
)
def test_gizmos_further_ids_do_not_shift_the_masses(ids, most, counts, tmp_path):
    fields, chance = particles(counts, ids=ids), np.random.default_rng(0)
    for number, count in enumerate(counts):
        for name in GIZMO * bool(count):
            fields[f"PartType{number}/{name}"] = chance.integers(most, size=count, dtype=ids)
    write(tmp_path / "snap", fields, FIRST + GIZMO + USUAL, files=2)
    assert_same(values_of(tmp_path), fields)


def test_one_further_block_of_integers_leaves_the_rest_unnamed(tmp_path):
    fields = particles((30, 0, 0, 0, 0, 0)) | {"PartType0/Level": np.arange(30, dtype="u4")}
    path = write(tmp_path / "snap", fields, [*FIRST, "Level", *USUAL])
    found = values_of(path)
    assert "PartType0/Masses" not in found
    np.testing.assert_array_equal(found["PartType0/Block2"], fields["PartType0/Masses"])
    assert "follows block ID" in open_source(path).warnings[0]


def test_initial_conditions_may_have_no_energy(tmp_path):
    fields = particles((30, 0, 0, 0, 0, 0)) | {"PartType0/InternalEnergy": np.zeros(30, "f4")}
    assert_same(values_of(write(tmp_path / "ics", fields, FIRST + USUAL)), fields)


def test_listed_blocks_get_their_names_though_some_files_lack_their_particles(tmp_path, target):
    fields = with_gas(particles((30, 50, 0, 0, 2, 0)))
    fields["PartType4/Metals"] = np.random.default_rng(0).random((2, 11), "f4")
    for number in (0, 1, 4):
        fields[f"PartType{number}/Potential"] = -fields[f"PartType{number}/Coordinates"][:, 0]
    path = write(
        tmp_path / "snap", fields, [*FIRST, *USUAL, *COOLING, "Metals", "Potential"], files=3
    )
    blocks = [*LIST.lower().split(","), "Metals:4", "Potential"]
    warnings = gpuzarr.compress_store(path, target, lossless=True, blocks=blocks).warnings
    assert [warning for warning in warnings if "is larger than the source" not in warning] == []
    assert_same(values_of(target), fields)
    verdict = gpuzarr.verify_store(target, path)
    assert (verdict.ok, verdict.warnings) == (True, ())
    swapped = [*blocks[:6], "NH", "NE", *blocks[8:]]
    assert not gpuzarr.verify_store(target, path, blocks=swapped).ok


def test_every_command_takes_the_list(tmp_path, target, capsys):
    path = str(write(tmp_path / "snap", with_gas(particles()), FIRST + USUAL + COOLING))
    for command in (
        ["info", path],
        ["estimate", path],
        ["compress", path, str(target), "--preset", "Cosmology", "--mode", "DENSE"],
        ["verify", str(target), "--against", path],
    ):
        assert main([*command, "--blocks", LIST, "--json"]) == 0
        assert "ElectronAbundance" in str(json.loads(capsys.readouterr().out))


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ("NE,NH,HSML", "beginning with POS,VEL,ID"),
        ("POS,VEL,ID,U,U", "has U twice"),
        ("POS,VEL,ID,../x", "no label of a block"),
        ("POS,VEL,ID,U", "listed block U takes 148 bytes .* its 30 particles"),
        ("POS,VEL,ID,MASS,X:4", "listed block X .* type 4"),
        (LIST, "ends before the listed block NE"),
        (7, "must be a list of labels"),
    ],
)
def test_a_wrong_list_is_refused(blocks, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        open_source(write(tmp_path / "snap", particles(), FIRST + USUAL), blocks=blocks)


def test_a_list_is_for_format_1_alone(source):
    with pytest.raises(UsageError, match="for Gadget's format 1"):
        open_source(source, blocks=LIST)


@pytest.mark.parametrize("labels", [(), ("HEAD", "POS", "VEL", "ID", "MASS", "U", "RHO", "HSML")])
@pytest.mark.parametrize(
    "options",
    [{}, {"order": ">"}, {"types": 5}, {"types": 8}, {"trees": ""}, {"trees": "", "count": "I"}],
)
def test_gadget_4s_header_and_half_precision_velocities(labels, options, tmp_path):
    fields = with_gas(particles(), ["SmoothingLength"])
    fields |= {path: v.astype("f2") for path, v in fields.items() if "Velocities" in path}
    names = [*FIRST, *USUAL, "SmoothingLength"]
    write(tmp_path / "snap", fields, names, gadget4_header, 2, labels=labels, **options)
    assert_same(values_of(tmp_path), fields)
    source = open_source(tmp_path)
    header = source.groups["Header"]
    assert (header["Time"], header["BoxSize"], source.warnings) == (0.5, 100, [])
    assert header["NumPart_Total"][:5] == [30, 50, 0, 0, 7]


@pytest.mark.parametrize("order", "<>")
def test_ids_of_48_bits_and_integer_positions(order, tmp_path, target):
    fields = particles((0, 40, 0, 0, 0, 0), ids="u8")
    ids, speeds = fields["PartType1/ParticleIDs"], fields["PartType1/Velocities"].astype("f2")
    places = np.random.default_rng(0).integers(2**32, size=(40, 3), dtype="u4")
    narrow = b"".join(int(n).to_bytes(6, "little" if order == "<" else "big") for n in ids)
    fields["PartType1/ParticleIDs"] = np.frombuffer(narrow, "u1")
    fields |= {"PartType1/Coordinates": places, "PartType1/Velocities": speeds}
    path = write(tmp_path / "snap", fields, FIRST, gadget4_header, order=order)
    assert gpuzarr.compress_store(path, target, preset="cosmology").warnings == ()
    store = zarr.open_group(target)["PartType1"]
    np.testing.assert_array_equal(store["ParticleIDs"], ids, strict=True)
    np.testing.assert_array_equal(store["IntCoordinates"], places)
    assert gpuzarr.verify_store(target, path).ok


def test_a_header_of_another_size_is_named_as_the_cause(tmp_path):
    (tmp_path / "tab").write_bytes(record(b"HEAD" + bytes(4)) + record(bytes(80)))
    with pytest.raises(JobError, match=r"header of 80 bytes.*Gadget-4"):
        open_source(tmp_path / "tab")
