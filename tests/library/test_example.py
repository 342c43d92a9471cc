"""The C example builds against the installed library, and its stream is Python's.

With GPUZARR_TEST_CMAKE=1, the library is also built afresh with no Python, which takes minutes.
"""

import os
import shlex
import subprocess

import numpy as np
import pytest

import gpuzarr
from tests.library.binding import PREFIX
from tests.support.toolchain import ROOT, need_programs

EXAMPLE = ROOT / "examples" / "c"


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=["wheel", "cmake"])
def prefix(request, tmp_path_factory):
    if request.param == "wheel":
        return PREFIX
    if "GPUZARR_TEST_CMAKE" not in os.environ:
        pytest.skip("set GPUZARR_TEST_CMAKE=1")
    folder = tmp_path_factory.mktemp("library")
    options = "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON", "-DCMAKE_INSTALL_LIBDIR=lib"
    run("cmake", "-S", ROOT, "-B", folder / "build", *options)
    run("cmake", "--build", folder / "build", "--parallel", "2")
    run("cmake", "--install", folder / "build", "--prefix", folder / "first")
    assert (folder / "first/hdf5/lib/plugin/libh5gpuzarr.so").exists()
    return (folder / "first").rename(folder / "moved")


def assert_gives_the_stream_of_python(program, path):
    printed = run(program, path)
    z, y, x = np.indices((64, 96, 128))
    field = ((z * z + y * x - 3 * x * z) / 64).astype("f4")
    stream = gpuzarr.compress(field, abs_error=0.01, mode="dense")
    assert path.read_bytes() == stream
    decoded = gpuzarr.decompress(stream)
    assert f"largest error {abs(decoded.astype('f8') - field).max():g}," in printed
    assert f"and is {decoded[10, 21, 32]:g}\n" in printed


def test_with_pkg_config(prefix, tmp_path):
    need_programs("cc", "pkg-config")
    folder = prefix / "lib"
    flags = run("pkg-config", "--cflags", "--libs", "gpuzarr", PKG_CONFIG_PATH=folder / "pkgconfig")
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-Wl,-rpath,{folder}"
    run("cc", EXAMPLE / "round_trip.c", *strict, *shlex.split(flags), "-o", tmp_path / "example")
    assert_gives_the_stream_of_python(tmp_path / "example", tmp_path / "field.gpz")


def test_with_the_cmake_package(prefix, tmp_path):
    need_programs("cmake")
    run("cmake", "-S", EXAMPLE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert_gives_the_stream_of_python(tmp_path / "round_trip", tmp_path / "field.gpz")
