"""`verify --halos` passes what keeps halos, and fails what does not."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure

import gpuzarr
from gpuzarr import verify_api
from gpuzarr.cli.main import main
from gpuzarr.cosmology.halos import sub_boxes
from gpuzarr.errors import UsageError
from tests.support.clustered import BOX, clustered, write_snapshot

FIELDS = clustered()
UNITS = {"UnitLength_in_cm": 3.085678e24, "UnitMass_in_g": 1.989e43, "HubbleParam": 0.7}


@pytest.fixture
def source(tmp_path):
    return write_snapshot(tmp_path / "snap.hdf5", FIELDS, **UNITS)


def verified(source, target, fields=None, preset="cosmology", **options):
    gpuzarr.compress_store(source, target, preset=preset, fields=fields, overwrite=True)
    return gpuzarr.verify_store(target, source, halos=True, **options)


def failures(verdict):
    return {c.measure.split()[0].rstrip(",") for c in verdict.analyses[0].checks if not c.ok}


@pytest.mark.parametrize("preset", ["cosmology", "cosmology-compact"])
def test_both_presets_pass_with_a_margin(preset, source, target):
    verdict = verified(source, target, preset=preset)
    [halos] = verdict.analyses
    assert verdict.ok
    assert (len(halos.checks), halos.share_used < 0.5) == (6, True)
    assert (halos.linking_length, halos.separations[0]) == (0.2, 1 / 40)
    assert (halos.masses[0], halos.source_halos[0]) == (31.5 * 2.5, 24)
    assert "counted down to 0.025" in verdict.warnings[0]


def test_positions_to_a_fifth_of_the_spacing_fail(source, target, capsys):
    verdict = verified(source, target, {"Coordinates": {"abs_error": "0.2spacing"}})
    assert failures(verdict) >= {"mass", "centre", "halos", "pairs"}
    assert main(["verify", str(target), "--against", str(source), "--halos", "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert printed["problems"][0].startswith("the halos of /PartType1/Coordinates change")
    assert not printed["analyses"][0]["ok"]


def test_close_pairs_fail_where_the_power_spectrum_passes(source, target):
    bound = {"Coordinates": {"abs_error": 0.012}}
    verdict = verified(source, target, bound, power_spectrum=True)
    assert verdict.spectra[0].ok
    assert "pairs" in failures(verdict)
    assert "pairs" not in failures(verified(source, target, bound, softening="150kpc/h"))


def test_coarse_velocities_fail_the_dispersions_alone(source, target):
    bound = {"Velocities": {"abs_error": 50}}
    verdict = verified(source, target, bound)
    assert failures(verdict) == {"velocity"}
    rows = [line.split() for line in str(verdict).splitlines() if line.startswith("PartType1/Co")]
    assert [row[1] for row in rows if row[-1] == "FAILED"] == ["velocity"]
    assert gpuzarr.verify_store(target, source, halos=True, halo_tolerance=0.1).ok


def test_sub_boxes_hold_each_particle_once_and_read_only_their_blocks(
    tmp_path, target, client, monkeypatch
):
    order = np.argsort(FIELDS["PartType1/Coordinates"][:, 0])
    source = write_snapshot(tmp_path / "s.hdf5", {p: v[order] for p, v in FIELDS.items()})
    [whole] = verified(source, target).analyses
    monkeypatch.setattr(sub_boxes, "MOST_PARTICLES", 2500)
    monkeypatch.setattr(sub_boxes, "_BLOCK_ROWS", 1000)
    boxes, read = [], sub_boxes.read_sub_box
    spy = lambda box, *rest: boxes.append(box) or read(box, *rest)  # noqa: E731
    monkeypatch.setattr("gpuzarr.cosmology.halos.comparison.read_sub_box", spy)
    verdict = gpuzarr.verify_store(target, source, halos=True, client=client)
    [parts] = verdict.analyses
    assert (verdict.ok, parts.sub_boxes, parts.compared_particles) == (True, 4, 8000)
    assert 0.8 < parts.source_pairs[0] / whole.source_pairs[0] <= 1
    assert any("in 4 sub-boxes" in warning for warning in verdict.warnings)
    assert min(box.blocks.count for box in boxes) < 8

    monkeypatch.setattr(sub_boxes, "_SAMPLED", 1e-9)  # so that the one sub-box is far too full
    verdict = gpuzarr.verify_store(target, source, halos=True, halo_boxes=1)
    assert 2000 < verdict.analyses[0].compared_particles <= 2500
    assert any("of its 8,000 particles" in warning for warning in verdict.warnings)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ids.zarr", {"order": "ids"}), ("copy.hdf5", {})],
)
def test_a_sorted_store_or_an_hdf5_file_has_the_same_halos(name, settings, source, target):
    [plain] = verified(source, target, preset="cosmology-compact").analyses
    gpuzarr.compress_store(source, target.with_name(name), preset="cosmology-compact", **settings)
    [other] = gpuzarr.verify_store(target.with_name(name), source, halos=True).analyses
    assert (other.ok, other.source_pairs) == (True, plain.source_pairs)
    np.testing.assert_allclose(other.store_pairs, plain.store_pairs, rtol=0.02)
    assert other.store_halos == plain.store_halos


def test_awkward_particles_are_checked_and_what_is_lacking_is_said(tmp_path, target):
    positions = FIELDS["PartType1/Coordinates"].astype(">f8")
    positions[:4, 0] = np.nan, np.inf, BOX, -1e-20
    fields = {
        "PartType1/Coordinates": positions,
        "PartType1/Masses": np.full(8000, 3, "f4"),
        "PartType4/Coordinates": np.ones((1, 3)),
        "PartType5/Coordinates": np.full((1, 3), np.nan),
    }
    verdict = verified(write_snapshot(tmp_path / "s.hdf5", fields), target)
    assert verdict.ok
    assert [halos.compared_particles for halos in verdict.analyses] == [7998, 1, 0]
    assert verdict.analyses[0].masses[0] == 31.5 * 3
    assert "/PartType1/Coordinates has no velocities" in " ".join(verdict.warnings)
    assert "/PartType4/Coordinates has no halos" in " ".join(verdict.warnings)


def test_an_array_in_memory_with_no_box_is_checked(target):
    positions = FIELDS["PartType1/Coordinates"]
    gpuzarr.compress_store(positions, target, abs_error=0.2)
    verdict = gpuzarr.verify_store(target, positions, halos=True)
    assert "pairs" in failures(verdict)
    assert verdict.analyses[0].linking_length == pytest.approx(0.2, rel=0.01)


def test_halos_are_checked_after_a_gpu_has_verified(source, target, emulated):
    on_cpu = verified(source, target, device="cpu")
    assert (
        gpuzarr.verify_store(target, source, halos=True, device="cuda").analyses == on_cpu.analyses
    )


def test_the_plots_have_units_and_the_spectrum_its_own_scale(source, target, monkeypatch):
    rows = []
    monkeypatch.setattr(verify_api, "draw", lambda _, __, drawn: rows.extend(drawn) or [])
    verdict = verified(source, target, power_spectrum=True, plot=target.with_name("plot.png"))
    grid = Figure().subplots(2, 4)
    for draw, row in zip(rows, grid, strict=True):
        draw(row)
    by_label = {axes.get_xlabel(): axes for axes in grid.flat}
    assert {"halo mass (1e+10 Msun/h)", "separation (Mpc/h)"} <= set(by_label)
    largest = 100 * verdict.spectra[0].max_deviation
    assert largest < by_label["k (h/Mpc)"].get_ylim()[1] < 2 * largest < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"softening": 0.1}, "softening is for the check of halos"),
        ({"halos": True, "halo_tolerance": 5}, "a share below 1"),
        ({"halos": True, "halo_boxes": 0}, "positive whole number"),
        ({"halos": True, "softening": "1km/s"}, "a positive length"),
        ({"halos": True, "softening": 25}, "does not suit a mean spacing of 1"),
        ({"halos": True, "softening": "0.5softening"}, "does not state its softening"),
    ],
)
def test_a_wrong_call_is_refused(options, message, source, target):
    gpuzarr.compress_store(source, target, lossless=True)
    with pytest.raises(UsageError, match=message):
        gpuzarr.verify_store(target, source, **options)


def test_a_real_snapshot_passes_under_the_compact_preset(real_snapshots, target):
    verdict = verified(real_snapshots / "gadget1_dm", target, preset="cosmology-compact")
    assert (verdict.ok, len(verdict.analyses[0].checks)) == (True, 6)
