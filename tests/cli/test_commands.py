import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

from gpuzarr.backends import selftest
from gpuzarr.cli.main import main
from gpuzarr.errors import install_hint
from tests.support import awkward
from tests.support.checks import assert_within
from tests.support.stores import loopback_client


@pytest.fixture(autouse=True)
def array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", awkward.field())
    return awkward.field()


def test_real_data_goes_to_a_store_that_plain_zarr_reads(corpus):
    source = corpus / "turb_vorticity_3d.npy"
    command = [
        sys.executable,
        "-m",
        "gpuzarr",
        "compress",
        source,
        "out.zarr",
        "--range-error",
        "1e-3",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.search(r"bound +\S+\nratio +7\.\d+\nspeed +\S+ GB/s.*\nback end +cpu", done.stdout)
    assert re.fullmatch(r"Measuring +100% .*\nCompressing 100% .*\n", done.stderr)

    original = np.load(source).astype("f8")
    program = "import zarr; print(zarr.open('out.zarr')[:].mean())"
    mean = float(subprocess.check_output([sys.executable, "-c", program]))
    assert mean == pytest.approx(original.mean(), abs=1e-4 * np.ptp(original))
    assert_within(zarr.open("out.zarr")[:], np.load(source), 1e-3 * np.ptp(original))


def test_flags_reach_the_store(array, capsys):
    flags = "--abs-error 0.1 --keep -1e20 --keep 3 --chunks 16,48 --shards 32,96 --workers 1 --json"
    assert main(["compress", "in.npy", "out.zarr", *flags.split()]) == 0
    report, stored = json.loads(capsys.readouterr().out), zarr.open_array("out.zarr")
    [only] = report["arrays"]
    assert (report["abs_error"], only["chunks"], only["shards"]) == (0.1, [16, 48], [32, 96])
    assert stored.serializer.keep == (-1e20, 3)
    assert_within(stored[...], array, 0.1)


def test_a_running_scheduler_does_the_work(array):
    with loopback_client(processes=False) as client:
        cluster = client.cluster
        assert (
            main(
                [
                    "compress",
                    "in.npy",
                    "out.zarr",
                    "--lossless",
                    "--scheduler",
                    cluster.scheduler_address,
                ]
            )
            == 0
        )
        assert cluster.scheduler.n_tasks == 1
    assert_within(zarr.open_array("out.zarr")[...], array, 0)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("compress in.npy out", 2, "give --abs-error E, .* --pointwise-error E or --lossless"),
        ("compress in.npy out --abs-error 1 --range-error 1", 2, "not allowed with"),
        ("compress in.npy out --abs-error 0", 2, "--abs-error must be a positive.*give --lossless"),
        ("compress in.npy out --abs-error -1e-3", 2, "positive"),
        ("compress in.npy out --range-error nan", 2, "positive"),
        ("compress in.npy out --rel 1e-3", 2, "--range-error.*pointwise"),
        ("compress in.npy out --lossless --chunks 8x8", 2, "such as 64,64,64"),
        ("compress in.npy out --lossless --scheduler absent.json", 2, "no file, and no address"),
        ("compress absent.npy out --lossless", 2, "does not exist"),
        ("compress in.npy ftp://127.0.0.1/out --lossless", 2, "a path or a URL .s3://"),
        ("compress in.npy out --lossless --field T:abs=1", 2, "'T' matches nothing"),
        ("compress in.npy out --field in=1", 2, "expected PATTERN:abs=E"),
        ("compress in.npy out --field in:rel=1", 2, "two meanings"),
        ("compress in.npy out --field in:abs=1,range=1", 2, "only one bound"),
        ("compress in.npy out --recipe absent.toml", 2, "cannot read the recipe"),
        ("compress text out --lossless --shape 2,3 --dtype f4", 1, "takes 24 bytes, not 5"),
        ("compress text out --lossless --shape 5", 2, "both its --shape and its --dtype"),
        ("compress text out --lossless --shape 5 --dtype real", 2, "such as f4"),
        ("compress in.npy out --lossless --shape 5 --dtype u1", 2, "give no --shape and --dtype"),
        ("compress in.npy out --range_error 1", 2, r"mean --range-error\? .*compress --help"),
        ("compress --abs=1 in.npy out", 2, r"mean --abs-error\?"),
        ("compress in.npy out --lossless --zzz", 2, r"arguments: --zzz \(see"),
        ("compress out in.npy --lossless", 2, "give the source first"),
        ("verify out in.npy", 2, r"mean --against in.npy\?"),
        ("verify out --spectrum-mesh 32", 2, "give --power-spectrum too"),
        ("decompress in.npy text --format raw", 2, "exists.*give --overwrite"),
        ("verify in.npy", 1, "no Zarr store"),
        ("verify out", 2, "does not exist"),
        ("verify in.npy --plot out.png", 2, "plot needs a source .*: give --against SOURCE"),
        ("info text", 1, "no format"),
        ("estimate text", 1, "no format"),
        ("decompress in.npy in.npy --overwrite", 2, "overlaps"),
        ("decompress in.npy text --format npy --overwrite", 2, "is no npy file"),
        ("compress in.npy in.npy/out --lossless", 2, "overlaps"),
        ("compress text out --lossless", 1, "no format"),
        ("compress in.npy text/out --lossless", 1, "cannot write"),
        ("compress in.npy out --lossless --device cuda", 1, "needs CuPy and a GPU"),
        ("demo --cells 1", 2, "from 8"),
        ("demo --plot out", 2, "must end in one of .png"),
        ("demo --plot out/p.png", 2, "existing folder"),
    ],
)
def test_an_error_is_one_line_and_a_status(line, status, message, capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    (tmp_path / "text").write_text("1,2,3")
    assert main(line.split()) == status
    printed = capsys.readouterr()
    assert re.fullmatch(f"gpuzarr: .*{message}.*\n", printed.err)
    assert not printed.out
    assert not (tmp_path / "out").exists()


def run_json(line, capsys, status=0):
    assert main([*line.split(), "--json"]) == status
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_a_raw_file_goes_there_and_back(array, capsys):
    array.astype(">f4").tofile("in.bin")
    raw = "--shape 64,96 --dtype >f4"
    assert run_json(f"info in.bin {raw}", capsys)["arrays"][0]["shape"] == [64, 96]
    run_json(f"compress in.bin out.zarr {raw} --field in:abs=0.25,keep=7", capsys)
    verdict = run_json(f"verify out.zarr --against in.bin {raw}", capsys)
    run_json("decompress out.zarr back.raw", capsys)
    back = np.fromfile("back.raw", "<f4").reshape(array.shape)
    assert verdict["max_error"] == np.abs(back.astype("f8") - array).max() <= 0.25


def test_verify_fails_on_damage_and_names_it(capsys, tmp_path):
    run_json("compress in.npy out.zarr --abs-error 0.1 --shards 32,96", capsys)
    (tmp_path / "out.zarr/c/1/0").unlink()
    assert run_json("verify out.zarr", capsys, 1)["arrays"][0]["missing"] == ["c/1/0"]
    assert main(["verify", "out.zarr"]) == 1
    assert re.search(r"problem +c/1/0 is missing\nresult +FAILED", capsys.readouterr().out)


def test_info_tabulates_a_store(array, capsys, tmp_path):
    run_json("compress in.npy out.zarr --abs-error 0.125 --chunks 16,48 --shards 32,96", capsys)
    stored = sum(path.stat().st_size for path in tmp_path.glob("out.zarr/c/*/*"))
    info = run_json("info out.zarr", capsys)
    assert (info["ratio"], info["arrays"][0]["objects"]) == (array.nbytes / stored, 2)
    assert main(["info", "out.zarr"]) == 0
    assert re.search(r"float32 +64x96 +16x48 +32x96 +gpuzarr fast +0.125", capsys.readouterr().out)


@pytest.mark.parametrize("stored_rows", [4096, 256])
def test_an_estimate_from_a_sample_is_near_the_real_size(stored_rows, capsys):
    array = zarr.create_array(
        "in", shape=(4096, 8192), dtype="f8", chunks=(64, 8192), compressors=None
    )
    array[:stored_rows] = awkward.field((stored_rows, 8192), "f8")
    estimate = run_json("estimate in", capsys)
    assert estimate["arrays"][0]["sampled_nbytes"] <= array.nbytes / 2
    ratios = [rung["ratio"] for rung in estimate["ladder"]]
    assert ratios == sorted(ratios, reverse=True)
    [rung] = (rung for rung in estimate["ladder"] if rung["range_error"] == 1e-3)
    real = run_json("compress in out --range-error 1e-3", capsys)
    assert rung["compressed_nbytes"] == pytest.approx(real["compressed_nbytes"], rel=0.05)


def test_names_and_attributes_are_shown_as_text(array, capsys):
    name = "[bold red]T[\\bold] $x^$ \x1b[2J"
    group = zarr.create_group("in")
    group.create_array("T", data=array, attributes={"units": "[/link]\x1b]0;x\x07", "n": np.nan})
    Path("in/T").rename(f"in/{name}")
    lines = ["compress in out --abs-error 1", "verify out --against in --plot p.png", "info out"]
    for line in (*lines, "estimate in", "compress in out2", "compress in out2 --field x:abs=1"):
        main(line.split())
        printed = "".join(capsys.readouterr())
        assert "\x1b" not in printed
        assert "[bold red]T" in printed or line == "estimate in"
        assert "[/link]\\x1b" in printed or line != "info out"
    assert run_json("info out", capsys)["arrays"][0]["attributes"]["n"] is None


@pytest.mark.parametrize(
    ("line", "module", "extra"),
    [
        ("info in.h5", "h5py", "hdf5"),
        ("decompress in.npy out.nc", "h5py", "hdf5"),
        ("demo --plot out.png", "matplotlib", "plot"),
        ("bench --plot out.png", "matplotlib", "plot"),
        ("compress in.npy out --lossless --dashboard", "bokeh", "dashboard"),
    ],
)
def test_a_missing_extra_names_its_command_before_any_work(
    line, module, extra, capsys, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "in.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    assert main(line.split()) == 1
    printed = capsys.readouterr()
    assert printed.err.endswith(f" needs {module}: {install_hint(extra)}\n")
    assert not printed.out
    assert {path.name for path in tmp_path.iterdir()} == {"in.h5", "in.npy"}


def test_the_demo_checks_a_snapshot_and_leaves_a_plot(capsys, tmp_path):
    assert main(["demo", "--cells", "24"]) == 0
    printed = capsys.readouterr().out
    bound, error = re.search(r"Coordinates +1 +(\S+) +(\S+)", printed).groups()
    assert 0.9 * float(bound) < float(error) <= float(bound) == 5e-7 * 48
    assert re.search(r"synthetic.*power spectrum.*1% +ok", printed, re.DOTALL)
    assert (tmp_path / "gpuzarr-demo.png").read_bytes().startswith(b"\x89PNG")


def test_doctor_passes_without_a_gpu_unless_one_is_required(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["doctor"]) == 0
    assert re.search(r"portable.*: self-test passed\ncuda +not available", capsys.readouterr().out)
    assert main(["doctor", "--require-gpu"]) == 1


def test_doctor_tests_each_gpu(cupy, capsys, monkeypatch):
    # Each variant has its own test, and would take a build here.
    some = [variant for variant in selftest.variants() if variant[0].name == "float32"]
    monkeypatch.setattr(selftest, "variants", lambda: some)
    assert main(["doctor", "--require-gpu"]) == 0
    assert re.search(r"cuda 0 +.*, sm_\d+: self-test passed", capsys.readouterr().out)


def test_doctor_fails_when_a_back_end_does(capsys, monkeypatch):
    monkeypatch.setattr(selftest, "find_fault", lambda backend, *variant: "it is wrong")
    assert main(["doctor"]) == 1
    assert "FAILED: it is wrong" in capsys.readouterr().out


def test_help_imports_neither_zarr_nor_dask():
    command = [sys.executable, "-X", "importtime", "-m", "gpuzarr", "compress", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--range-error" in done.stdout
    assert not re.search(r"\| +(zarr|dask|distributed)\n", done.stderr)


@pytest.mark.parametrize("content", ["", "[]", "{}"])
def test_a_scheduler_file_with_no_address_is_a_wrong_call(content, capsys):
    Path("file.json").write_text(content)
    assert main(["compress", "in.npy", "out", "--lossless", "--scheduler", "file.json"]) == 2
    assert "has no scheduler's address" in capsys.readouterr().err


def test_a_dashboard_port_that_cannot_be_had_is_a_wrong_call(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 99999):
            assert main(["compress", "in.npy", "out", "--lossless", "--dashboard", str(port)]) == 2
            assert f"cannot have the port {port}" in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_name_that_the_locale_cannot_show_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "gpuzarr", "compress", "in.npy", "é", "--lossless"]
    assert rb"\xe9" in subprocess.run(command, capture_output=True, check=True).stdout
