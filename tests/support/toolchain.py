"""Compiles C++ for the tests, into build/tests, and again only when a source changes."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CODECS = ROOT / "codecs"
BUILD = ROOT / "build" / "tests"
CXX = shlex.split(os.environ.get("CXX", "c++"))
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1"]


def build(name, arguments, *, sources, compiler=CXX, folder=BUILD):
    """Return the output's path. Test processes that want the same one wait for each other."""
    command = [*compiler, "-std=c++17", "-ffp-contract=off", "-w", *map(str, arguments)]
    # Copies of the tests can share one folder of builds.
    digest = hashlib.sha256(repr(command).replace(str(ROOT), "").encode())
    for path in sorted(sources):
        digest.update(path.read_bytes())
    output = folder / f"{name}-{digest.hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    with output.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            draft = output.with_suffix(".draft")
            done = subprocess.run([*command, "-o", draft], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            draft.rename(output)
    return output


def sources_in(*folders):
    suffixes = {".h", ".cpp", ".cu", ".cuh"}
    return [path for folder in folders for path in folder.iterdir() if path.suffix in suffixes]


def need_programs(*names):
    """Skip the test if one of these is not installed, except in CI, where it then fails."""
    if (missing := [name for name in names if not shutil.which(name)]) and "CI" not in os.environ:
        pytest.skip(f"needs {' and '.join(missing)}")
