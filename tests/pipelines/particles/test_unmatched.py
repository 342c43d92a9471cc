"""`verify` of a store in cell order against its own export, whose positions are rounded."""

import gpuzarr
from gpuzarr.cli.main import main
from tests.support.snapshots import particles, write_gadget


def test_verify_names_the_cause_and_its_advice_works(tmp_path, target):
    source = write_gadget(tmp_path / "snap", particles((0, 700, 0, 0, 0, 0)), version=2)[0]
    gpuzarr.compress_store(source, target, range_error=0.02, order="cells", keep_order=True)
    export = tmp_path / "export"
    assert main(["decompress", str(target), str(export), "--format", "gadget2"]) == 0
    [problem] = gpuzarr.verify_store(target, export).problems
    assert "/PartType1 could not be matched" in problem
    assert "decompress the store to a plain Zarr store" in problem
    assert gpuzarr.verify_store(target, source).ok
    gpuzarr.decompress_store(target, tmp_path / "plain.zarr")
    assert gpuzarr.verify_store(tmp_path / "plain.zarr", export).ok
