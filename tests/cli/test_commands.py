import json
import re
import subprocess
import sys

import numpy as np
import pytest
import zarr

from gpuzarr.backends import selftest
from gpuzarr.cli.main import main
from tests import awkward
from tests.checks import assert_within
from tests.pipelines.test_compress_store import loopback_cluster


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
    assert re.search(r"ratio +7\.\d+\nbound +\S+\nspeed +\S+ GB/s.*\nback end +cpu", done.stdout)
    assert re.fullmatch(r"Measuring .* 1/1 .*\nCompressing .* 1/1 .*\n", done.stderr)

    original = np.load(source).astype("f8")
    program = "import zarr; print(zarr.open('out.zarr')[:].mean())"
    mean = float(subprocess.check_output([sys.executable, "-c", program]))
    assert mean == pytest.approx(original.mean(), abs=1e-4 * np.ptp(original))
    assert_within(zarr.open("out.zarr")[:], np.load(source), 1e-3 * np.ptp(original))


def test_flags_reach_the_store(array, capsys):
    flags = "--abs-error 0.1 --keep -1e20 --keep 3 --chunks 16,48 --shards 32,96 --workers 1 --json"
    assert main(["compress", "in.npy", "out.zarr", *flags.split()]) == 0
    report, stored = json.loads(capsys.readouterr().out), zarr.open_array("out.zarr")
    assert (report["abs_error"], report["chunks"], report["shards"]) == (0.1, [16, 48], [32, 96])
    assert stored.serializer.keep == (-1e20, 3)
    assert_within(stored[...], array, 0.1)


def test_a_running_scheduler_does_the_work(array):
    with loopback_cluster(processes=False) as cluster:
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
        ("compress in.npy out", 2, "give --abs-error E, --range-error E or --lossless"),
        ("compress in.npy out --abs-error 1 --range-error 1", 2, "not allowed with"),
        ("compress in.npy out --abs-error 0", 2, "positive"),
        ("compress in.npy out --abs-error -1e-3", 2, "positive"),
        ("compress in.npy out --range-error nan", 2, "positive"),
        ("compress in.npy out --rel 1e-3", 2, "--range-error.*pointwise"),
        ("compress in.npy out --lossless --chunks 8x8", 2, "such as 64,64,64"),
        ("compress in.npy out --lossless --scheduler absent.json", 2, "no file, and no address"),
        ("compress absent.npy out --lossless", 2, "does not exist"),
        ("compress in.npy s3://bucket/out --lossless", 2, "path on a file system"),
        ("compress in.npy in.npy/out --lossless", 2, "overlaps"),
        ("compress text out --lossless", 1, "no format"),
        ("compress in.npy text/out --lossless", 1, "cannot write"),
        ("compress in.npy out --lossless --device cuda", 1, "needs CuPy and a GPU"),
        ("demo --cells 1", 2, "from 8"),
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


def test_the_demo_reports_an_error_within_its_bound(capsys):
    assert main(["demo", "--cells", "48"]) == 0
    printed = capsys.readouterr().out
    bound, error = re.search(r"bound +(\S+).*largest error is (\S+),", printed, re.DOTALL).groups()
    assert 0.9 * float(bound) < float(error) <= float(bound)


def test_doctor_passes_without_a_gpu_unless_one_is_required(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["doctor"]) == 0
    assert re.search(r"portable.*: self-test passed\ncuda +not available", capsys.readouterr().out)
    assert main(["doctor", "--require-gpu"]) == 1


def test_doctor_tests_each_gpu(cupy, capsys):
    assert main(["doctor", "--require-gpu"]) == 0
    assert re.search(r"cuda 0 +.*, sm_\d+: self-test passed", capsys.readouterr().out)


def test_doctor_fails_when_a_back_end_does(capsys, monkeypatch):
    monkeypatch.setattr(selftest, "find_fault", lambda backend, element: "it is wrong")
    assert main(["doctor"]) == 1
    assert "FAILED: it is wrong" in capsys.readouterr().out


def test_help_imports_neither_zarr_nor_dask():
    command = [sys.executable, "-X", "importtime", "-m", "gpuzarr", "compress", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--range-error" in done.stdout
    assert not re.search(r"\| +(zarr|dask|distributed)\n", done.stderr)
