"""`read_region` and `decompress --box` give the particles that a full read would select."""

import json
import warnings

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.codecs.batched.chunked_array import FetchedRegion
from gpuzarr.cosmology import read_region
from gpuzarr.errors import JobError, UsageError
from gpuzarr.pipelines.particles import cell_index
from tests.support.lattices import lattice_fields, stored
from tests.support.snapshots import BOX, assert_same, particles, values_of, write_hdf5

POSITIONS = "PartType1/Coordinates"
REGIONS = [
    ((10, 20, 30), (35, 45, 50)),
    ((-10, 90, 40), (10, 110, 60)),
    ((90, 0, 240), (10, 100, 260)),
    ((24.9, 49.9, 0), (25.1, 50.1, 100)),
    ((50, 50, 50), (50, 60, 60)),
    ((-30, 0, 0), (170, 100, 100)),
]
SMALL_CHUNKS = {"chunks": {"particle": 256}}


def selected(fields, lower, upper, box=BOX):
    """Tests every particle. Rounding cannot matter, as float64 holds these differences exactly."""
    lower, found = np.array(lower, float), {}
    widths = np.where(np.less(upper, lower), box, 0) + upper - lower
    for path, values in fields.items():
        if (positions := fields.get(f"{path.partition('/')[0]}/Coordinates")) is not None:
            with np.errstate(invalid="ignore"):
                found[path] = values[((positions - lower) % box < widths).all(axis=1)]
    return found


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    fields = {p: v for p, v in particles((300, 0, 0, 0, 2, 0)).items() if "Coord" in p}
    fields |= lattice_fields(24)
    order = np.argsort(fields[POSITIONS][:, 0])  # so that its chunks have boxes worth having
    fields |= {path: values[order] for path, values in fields.items() if "PartType1" in path}
    fields[POSITIONS][[5, 700, 9000, 9001]] = [
        [BOX, 95, 50],
        [-1, 95, 45],
        [np.nan] * 3,
        [5, 5, 104],
    ]
    return write_hdf5(tmp_path_factory.mktemp("regions") / "snap", fields)[0]


@pytest.fixture(scope="module")
def by_cell(snapshot):
    """Under a bound so wide that many particles leave their cells."""
    store = snapshot.with_name("cells.zarr")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cell_index, "_FEWEST_IN_A_CELL", 16)
        gpuzarr.compress_store(snapshot, store, abs_error=2, order="cells", **SMALL_CHUNKS)
    return store


def bytes_read(monkeypatch, read):
    """Of the chunks of a store."""
    counts, decode = [], FetchedRegion.decode

    def counted(self, *rest):
        counts.append(self.stored.size)
        return decode(self, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(FetchedRegion, "decode", counted)
        read()
    return sum(counts)


def check_regions(store, regions=REGIONS[:2]):
    fields = stored(store, gpuzarr.read)
    for lower, upper in regions:
        assert_same(read_region(store, lower, upper), selected(fields, lower, upper))


def test_a_region_of_a_store_in_cell_order(by_cell, monkeypatch):
    check_regions(by_cell, REGIONS)
    part = bytes_read(monkeypatch, lambda: read_region(by_cell, 30, 32, "PartType1"))
    assert 0 < part < 0.1 * bytes_read(monkeypatch, lambda: read_region(by_cell, 0, BOX))


def test_the_index_gives_each_cells_rows(snapshot, target):
    gpuzarr.compress_store(snapshot, target, lossless=True, order="cells")
    found = stored(target, gpuzarr.read)
    counts, offsets, edges = (
        found[f"CellIndex/PartType1/{n}"] for n in ("Counts", "Offsets", "Edges")
    )
    assert counts.sum() == 24**3
    for cell in np.ndindex(counts.shape):
        own = found[POSITIONS][offsets[cell] : offsets[cell] + counts[cell]]
        low, high = edges[range(3), cell], edges[range(3), np.add(cell, 1)]
        assert not ((own < low) | (own > high)).any()


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"order": "ids"}], ids=str)
def test_other_stores_go_by_their_chunks_bounding_boxes(snapshot, target, monkeypatch, options):
    gpuzarr.compress_store(snapshot, target, abs_error=2, chunks={"particle": 1152}, **options)
    check_regions(target)
    part = bytes_read(monkeypatch, lambda: read_region(target, 50, 52, POSITIONS))
    assert 0 < part < 0.7 * bytes_read(monkeypatch, lambda: read_region(target, 0, BOX, POSITIONS))


def test_a_store_without_boxes_or_with_appended_rows_is_searched(snapshot, target):
    gpuzarr.compress_store(snapshot, target, lossless=True, only=POSITIONS, **SMALL_CHUNKS)
    zarr.open_array(target / POSITIONS).append(np.float32([[20, 30, 40]]))
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(target)
    check_regions(target)
    record = target / POSITIONS / ".gpuzarr.json"
    record.write_text(
        json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "boxes"})
    )
    check_regions(target)


@pytest.mark.parametrize("options", [{"abs_error": 0.01}, {"slices": {"particle": slice(1, None)}}])
def test_an_index_that_no_longer_fits_is_not_used(by_cell, target, options):
    gpuzarr.compress_store(by_cell, target, **options)
    check_regions(target)


def test_swifts_own_cells_are_used(real_snapshots, target, tmp_path, monkeypatch):
    source, box = real_snapshots / "swift_hdf5", 6.2831853071
    wanted = {"only": ["Coordinates", "ParticleIDs", "Cells"], "abs_error": 0.1, **SMALL_CHUNKS}
    gpuzarr.compress_store(source, target, **wanted)
    monkeypatch.setattr("gpuzarr.pipelines.particles.region_rows._from_boxes", None)
    fields = stored(target, gpuzarr.read)
    for lower, upper in ((1, 2, 3), (1.4, 2.8, 3.5)), ((-0.5, 6, 0), (0.5, 7, 0.7)):
        assert_same(read_region(target, lower, upper), selected(fields, lower, upper, box))
    part = bytes_read(monkeypatch, lambda: read_region(target, 3, 3.3))
    assert part < 0.2 * bytes_read(monkeypatch, lambda: read_region(target, 0, 7))

    monkeypatch.undo()
    report = gpuzarr.compress_store(source, tmp_path / "ids.zarr", order="ids", **wanted)
    assert any("SWIFT's Cells" in warning for warning in report.warnings)
    assert_same(
        read_region(tmp_path / "ids.zarr", 1, 2),
        selected(stored(tmp_path / "ids.zarr", gpuzarr.read), [1] * 3, 2, box),
    )
    gpuzarr.decompress_store(tmp_path / "ids.zarr", tmp_path / "ids.hdf5")
    with h5py.File(tmp_path / "ids.hdf5") as root:
        assert "Cells" not in root


def test_a_gpu_selects_the_same(by_cell, cupy):
    lower, upper = REGIONS[1]
    found = read_region(by_cell, lower, upper, ["Coordinates", "PartType1/Vel*"], "cuda")
    expected = read_region(by_cell, lower, upper, ["Coordinates", "PartType1/Vel*"])
    assert len(expected) == 4
    assert_same({path: values.get() for path, values in found.items()}, expected)


def test_a_snapshot_without_a_box_has_no_faces_to_cross(tmp_path, target):
    fields = particles((0, 2000, 0, 0, 0, 0))
    fields[POSITIONS] -= 500
    [source] = write_hdf5(tmp_path / "snap", fields, BoxSize=0.0)
    gpuzarr.compress_store(source, target, lossless=True, order="cells")
    expected = selected(stored(target, gpuzarr.read), [-490] * 3, -450, 1e6)
    assert len(expected[POSITIONS])
    assert_same(read_region(target, -490, -450), expected)
    assert_same(read_region(source, -490, -450), selected(fields, [-490] * 3, -450, 1e6))
    with pytest.raises(UsageError, match="no periodic box to cross"):
        read_region(target, -410, -490)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (((1, 2), 5), "lower corner must be three numbers"),
        ((0, np.nan), "upper corner must be three numbers"),
        ((150, 10), "falls from 150 to 10, by a whole box"),
        ((0, 5, ["Velocity"]), "no field matches 'Velocity'"),
        ((0, 5, []), "one or more names"),
    ],
)
def test_wrong_arguments_are_named(by_cell, arguments, words):
    with pytest.raises(UsageError, match=words):
        read_region(by_cell, *arguments)


def test_a_lost_object_is_an_error_and_no_particle_at_the_origin(snapshot, target, tmp_path):
    gpuzarr.compress_store(snapshot, target, lossless=True)
    (target / POSITIONS / "c/0/0").unlink()
    with pytest.raises(JobError, match="has lost"):
        read_region(target, 0, 10)
    with pytest.raises(JobError, match="has lost"):
        gpuzarr.decompress_store(target, tmp_path / "cut.hdf5", box=[(0, 10)] * 3)


@pytest.mark.parametrize("name", ["cut.hdf5", "cut.zarr"])
def test_a_cut_out_is_a_snapshot_in_the_original_order(snapshot, target, tmp_path, name):
    gpuzarr.compress_store(snapshot, target, lossless=True, order="cells", keep_order=True)
    assert main(["decompress", str(target), str(tmp_path / name), "--box", "-10:10,90:20,:"]) == 0
    expected = selected(values_of(snapshot), (-10, 90, -1e3), (10, 20, 1e3))
    assert_same(values_of(tmp_path / name), expected)
    header = gpuzarr.describe_store(tmp_path / name).groups["Header"]
    counts = [len(expected.get(f"PartType{n}/Coordinates", ())) for n in range(6)]
    assert header["NumPart_ThisFile"] == header["NumPart_Total"] == counts
    assert counts[0] > counts[4] == 0


@pytest.mark.parametrize(
    ("box", "words"),
    [("0:10,0:10", "a range for each of x, y and z"), ("1:1,0:9,0:9", "no particle of")],
)
def test_a_box_that_makes_no_sense_is_refused(by_cell, tmp_path, capsys, box, words):
    assert main(["decompress", str(by_cell), str(tmp_path / "cut.hdf5"), "--box", box]) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [{"order": "cells"}, {}, {"zarr_format": 2}],
    ids=["cells", "boxes", "no shards"],
)
def test_positions_that_zarr_has_written_since_are_found(tmp_path, target, monkeypatch, options):
    monkeypatch.setattr(cell_index, "_FEWEST_IN_A_CELL", 16)
    positions = np.indices((16,) * 3, "f4").reshape(3, -1).T + 32
    [source] = write_hdf5(tmp_path / "snap", {POSITIONS: positions})
    gpuzarr.compress_store(source, target, lossless=True, chunks={"particle": 1024}, **options)
    zarr.open_array(target / POSITIONS)[1024:2048] += 16  # which leaves every chunk as long
    gpuzarr.compress_store(target, tmp_path / "again.zarr", lossless=True)
    for store in target, tmp_path / "again.zarr":
        check_regions(store, [((48,) * 3, (64,) * 3)])
        assert len(read_region(store, 48, 64)[POSITIONS]) == 1024


@pytest.mark.parametrize("order", [None, "cells"])
def test_positions_that_are_many_boxes_away_are_found(tmp_path, target, order):
    fields = lattice_fields()
    fields[POSITIONS][[1, 2000, 4000]] = [[320, 30, 40], [20, -470, 1e4 + 40], [20, 30, np.inf]]
    [source] = write_hdf5(tmp_path / "snap", fields)
    gpuzarr.compress_store(source, target, lossless=True, order=order, **SMALL_CHUNKS)
    check_regions(target)
