"""A program written against a release keeps working in this version."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import gpuzarr
from tests.support.toolchain import ROOT

PINNED = set(Path(__file__).with_name("interface.txt").read_text().splitlines())


def test_the_public_names_signatures_and_flags_are_those_pinned():
    command = [sys.executable, "-m", "tests.golden.interface"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = set(done.stdout.splitlines())
    assert sorted(PINNED - found) == [], "these were released, and must stay"
    assert sorted(found - PINNED) == [], "make these private, or add them to interface.txt for good"


def test_the_package_knows_its_version():
    assert gpuzarr.__version__ == metadata.version("gpuzarr")
