"""After lossless coding, a Gadget or Tipsy snapshot comes back byte for byte."""

import json
import struct

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, UsageError
from gpuzarr.pipelines.export.snapshots import export, writer
from tests.support.snapshots import (
    assert_same,
    particles,
    record,
    values_of,
    write_gadget,
    write_tipsy,
)

DARK = (0, 50, 0, 0, 0, 0)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def restored(source, target, file_format, compress=None, **options):
    gpuzarr.compress_store(source, target, **({"lossless": True} | (compress or {})))
    out = target.with_name("out")
    report = gpuzarr.decompress_store(target, f"{out}/", file_format=file_format, **options)
    return contents(out), report


@pytest.mark.parametrize(
    ("name", "file_format"),
    [
        ("gadget1_dm", "gadget2"),
        ("gadget1_multifile_ic", "gadget2"),
        ("gadget2_multifile", "gadget2"),
        ("tipsy_gas_dm_star", "tipsy"),
    ],
)
def test_real_snapshots(real_snapshots, target, name, file_format):
    found, report = restored(real_snapshots / name, target, file_format)
    assert found == contents(real_snapshots / name)
    assert (report.warnings, report.not_carried) == ((), ())


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        (particles(real="f8", ids="u8"), {"order": ">", "files": 3, "high": (9,) * 6}),
        (particles((0, 2, 0, 0, 1, 0)), {"version": 2, "files": 3, "extra": {"ODD": [b"abc"] * 3}}),
    ],
)
def test_gadget_in_other_forms_and_in_many_blocks(folder, target, monkeypatch, fields, options):
    monkeypatch.setattr(writer, "_BLOCK_BYTES", 200)
    monkeypatch.setattr(export, "_FILES_AT_ONCE", 2)
    paths = write_gadget(folder / "snap", fields, **options)
    paths[1].write_bytes(paths[1].read_bytes() + record(b"") * (options.get("version") != 2))
    assert restored(folder, target, "gadget2", {"chunks": (7, 3)})[0] == contents(folder)


@pytest.mark.parametrize("order", "<>")
def test_ids_of_48_bits(folder, target, order):
    fields = {path: v for path, v in particles(DARK).items() if "IDs" not in path}
    ids = b"".join(n.to_bytes(6, "little") for n in range(2**47, 2**47 + 50))
    write_gadget(folder / "snap", fields, order=order, extra={"ID": [ids]})
    assert restored(folder, target, "gadget2")[0] == contents(folder)


def test_tipsy_with_arrays_beside_it_in_binary_and_in_text(folder, target):
    write_tipsy(folder / "run.1", "<", "f8", padding=0, gas=0)
    values = np.random.default_rng(0).lognormal(0, 9, 120)
    texts = {"iord": "%d\n", "HI": "%.7e\r\n", "den": "%.8g\n", "odd": "%20.3f\n"}
    for suffix, line in texts.items():
        start = "40" + line[len(line.rstrip()) :]
        (folder / f"run.1.{suffix}").write_bytes((start + line * 40 % (*values[:40],)).encode())
    (folder / "run.1.acc").write_bytes(struct.pack(">i", 40) + values.astype(">f4").tobytes())
    found, report = restored(folder, target, "tipsy")
    assert {name for name, own in contents(folder).items() if found[name] != own} == {"run.1.odd"}
    assert found["run.1.odd"].split() == (folder / "run.1.odd").read_bytes().split()
    assert report.warnings == ("the text of run.1.odd is not spelt as its original's was",)


def test_sorted_particles_return_to_their_places(folder, target):
    write_gadget(folder / "snap", particles(DARK), 2)
    found, _ = restored(folder, target, "gadget2", {"order": "ids", "keep_order": True})
    assert found == contents(folder)


def test_a_gpu_decodes_the_same_bytes(cupy, folder, target):
    write_tipsy(folder / "run.1", gas=0)
    found, report = restored(folder, target, "tipsy", device="cuda")
    assert found == contents(folder)
    assert report.backends[0].startswith("cuda")


def test_a_lossy_store_keeps_the_layout_and_names_its_bounds(folder, target, tmp_path, capsys):
    paths = write_gadget(folder / "snap", particles(DARK), 2)
    gpuzarr.compress_store(folder, target, abs_error=0.5)
    command = ["decompress", str(target), str(tmp_path / "new"), "--format", "gadget2", "--json"]
    assert main(command) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["files"] == [str(tmp_path / f"new.{n}") for n in (0, 1)]
    assert report["not_carried"][0].startswith("the bound on PartType1/Coordinates, 0.5")
    assert (tmp_path / "new.1").read_bytes()[:264] == paths[1].read_bytes()[:264]
    assert_same(values_of(tmp_path / "new"), values_of(target))


def test_a_part_or_an_edited_header_is_laid_out_anew(folder, target, tmp_path):
    write_gadget(folder / "snap", particles(DARK), 2)
    found, report = restored(folder, target, "gadget2", slices={"particle": slice(10)})
    assert "does not have all of PartType1/Coordinates" in report.warnings[0]
    assert_same(values_of(tmp_path / "out"), {p: v[:10] for p, v in particles(DARK).items()})
    assert len(found) == 1
    zarr.open_group(target / "Header").attrs["BoxSize"] = 200.0
    gpuzarr.decompress_store(target, tmp_path / "wide", file_format="gadget2")
    assert gpuzarr.describe_store(tmp_path / "wide").groups["Header"]["BoxSize"] == 200


def test_nothing_is_replaced_unless_asked_and_of_that_format(folder, target, tmp_path):
    write_tipsy(folder / "run.1", gas=0)
    (folder / "run.param").write_text("bPeriodic = 1")
    restored(folder, target, "tipsy")
    out = tmp_path / "out"
    with pytest.raises(UsageError, match=r"run\.1 exists"):
        gpuzarr.decompress_store(target, out, file_format="tipsy")
    (out / "run.param").write_text("mine")
    report = gpuzarr.decompress_store(target, out, file_format="tipsy", overwrite=True)
    assert "run.param is left as it is" in report.warnings[0]
    with pytest.raises(UsageError, match="is no tipsy file"):
        gpuzarr.decompress_store(target, out / "run.param", file_format="tipsy", overwrite=True)
    with pytest.raises(UsageError, match="overlaps the source"):
        gpuzarr.decompress_store(target, target, file_format="tipsy")
    assert (out / "run.param").read_text() == "mine"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"snap"', '"../snap"', "as the name of a file"), ("0, 50]", "0, 51]", "is damaged")],
)
def test_a_damaged_record_is_refused(folder, target, tmp_path, old, new, message):
    write_gadget(folder / "snap", particles(DARK))
    gpuzarr.compress_store(folder, target, lossless=True)
    [details] = target.rglob(".gpuzarr-details.json")
    details.write_text(details.read_text().replace(old, new))
    with pytest.raises(JobError, match=message):
        gpuzarr.decompress_store(target, f"{tmp_path}/out/", file_format="gadget2")


def test_a_store_that_has_lost_an_object_gives_no_file(folder, target, tmp_path):
    write_gadget(folder / "snap", particles(DARK))
    gpuzarr.compress_store(folder, target, lossless=True)
    (target / "PartType1/Velocities/c/0/0").unlink()
    with pytest.raises(JobError, match="has lost 1 of its objects"):
        gpuzarr.decompress_store(target, tmp_path / "new", file_format="gadget2")
    assert not (tmp_path / "new").exists()
