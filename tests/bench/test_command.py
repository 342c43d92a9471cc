import json
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

from gpuzarr.cli.main import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)
    np.save("in.npy", np.sqrt(np.arange(2000.0)))
    np.save("integers.npy", np.arange(2000))
    np.save("blank.npy", np.full(2000, np.nan))
    zarr.create_array("in.zarr", data=np.load("in.npy"))


def test_the_default_run_has_three_parts_and_says_why_it_has_no_fourth(bench):
    results = bench("--size 0.0625 --range-error 0.01 --output out.json")
    assert results == json.loads(Path("out.json").read_text())
    assert list(results["parts"]) == ["codec", "pipeline", "zarr"]
    assert results["skipped"]["gpu"].startswith("CUDA needs CuPy and a GPU")
    versions = results["machine"]["versions"]
    assert (versions["numpy"], versions["Python"]) == (np.__version__, platform.python_version())
    assert results["machine"]["processor"]


def test_a_file_gives_a_table_and_a_plot(capsys):
    assert main(["bench", "in.npy", "--rounds", "1", "--plot", "out.png"]) == 0
    output = capsys.readouterr().out
    assert "Codec, 1 thread: in.npy, float64 2000, 16.00 kB\nrange error  contender" in output
    assert (output.count("gpuzarr dense"), "Pipeline" in output) == (3, False)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--parts codec,speed", 2, "'speed' is no part"),
        ("--rounds 0", 2, "--rounds must be"),
        ("--threads -1", 2, "--threads must be"),
        ("--size 0", 2, "--size is in MiB"),
        ("--size nan", 2, "--size is in MiB"),
        ("--range-error 1", 2, "between 0 and 1"),
        ("--parts corners --range-error 0.1", 2, "for the parts codec, gpu and hdf5"),
        ("--parts startup in.npy", 2, "for the parts codec, gpu and hdf5"),
        ("--keep 1", 2, "none was given"),
        ("--scratch nowhere", 2, "existing folder"),
        ("--plot nowhere/out.png", 2, "existing folder"),
        ("--parts zarr --plot out.png", 2, "draws the part codec"),
        ("in.npy --output in.npy", 2, "must be a .json file"),
        ("in.zarr --output in.zarr/zarr.json", 2, "overlaps the source"),
        ("in.npy absent.npy", 2, "does not exist"),
        ("integers.npy", 1, "no array of floats"),
        ("blank.npy", 1, "constant or masked"),
        ("--parts gpu", 1, "CUDA needs CuPy"),
    ],
)
def test_a_wrong_call_gets_one_line_before_any_work(capsys, flags, status, message):
    assert main(["bench", *flags.split()]) == status
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors


def test_the_codec_and_gpu_parts_need_numpy_alone_and_the_help_needs_neither():
    program = """if True:
        import sys
        absent = "zarr numcodecs dask distributed rich psutil google_crc32c matplotlib pysz zfpy"
        sys.modules.update(dict.fromkeys(absent.split()))
        from gpuzarr.cli.main import main
        assert "gpuzarr.bench" not in sys.modules
        import gpuzarr.bench.parts.gpu
        sys.exit(main("bench --parts codec --size 0.0625 --rounds 1".split()))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("is left out") == 3 * 4
