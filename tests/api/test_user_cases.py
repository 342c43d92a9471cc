"""Inputs that went wrong for users of other tools, where no test beside the code has them."""

import os
import subprocess
import sys

import dask.array
import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.pipelines.export.decompress import decompress_store
from tests.cluster.processes import LOOPBACK, Case, report_of
from tests.support import awkward
from tests.support.checks import assert_same_bits
from tests.support.snapshots import BOX, write_hdf5
from tests.support.stores import contents
from tests.support.toolchain import ROOT

# It takes Slurm's flags, and starts one worker on each of two "nodes".
SRUN = f"""#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for node in 1 2; do {sys.executable} -m "${{@/--nworkers=-1/--no-nanny}}" & done
wait
"""


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_dask_chunks_of_2_by_2_all_arrive_in_chunks_of_4_by_4(zarr_format, target):
    values = np.arange(1, 9 * 10 + 1).reshape(9, 10)
    source = dask.array.from_array(values, chunks=(2, 2))
    gpuzarr.compress_store(source, target, chunks=(4, 4), zarr_format=zarr_format)
    assert_same_bits(zarr.open_array(target)[...], values)


def test_the_class_of_the_other_format_is_refused_and_the_manual_shows_both_together():
    values, codec = awkward.field(), gpuzarr.GPUZarr(abs_error=0.01)
    for place in ("compressors", "serializer"):
        with pytest.raises((TypeError, ValueError)):
            zarr.create_array({}, data=values, zarr_format=3, **{place: codec})
    first_block = (ROOT / "docs" / "zarr.md").read_text().split("```")[1]
    format_3, format_2 = first_block.split("# Format 2")
    assert all(word in format_3 for word in ("gpuzarr.GPUZarrCodec(", "serializer="))
    assert all(word in format_2 for word in ("gpuzarr.GPUZarr(", "compressors=", "zarr_format=2"))


def test_the_slurm_script_on_two_stand_in_nodes_gives_the_store_of_a_serial_run(target, tmp_path):
    case, programs = Case(tmp_path, 12), tmp_path / "bin"
    programs.mkdir()
    command = f'#!/bin/sh\nexec {sys.executable} -m gpuzarr "$@"'
    for name, script in (("srun", SRUN), ("gpuzarr", command)):
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    script = ROOT / "cluster" / "slurm-cpu.sbatch"
    done = subprocess.run(
        ["bash", script, *case.arguments(target), "--interface", LOOPBACK, "--json"],
        env=os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"},
        cwd=programs,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert report_of(done)["status"] == "written"
    assert contents(target) == contents(case.serial)


def test_particles_on_the_edges_of_their_swift_cells_are_still_found_by_cell(target, tmp_path):
    cells, each = np.repeat([2, 0, 3, 1], 3), BOX / 4
    lows, highs = cells * each, np.nextafter((cells + 1) * each, 0)
    along = np.choose(np.arange(12) % 3, [highs, lows, (lows + highs) / 2])
    ids = np.random.default_rng(0).permutation(12).astype("u8")
    fields = {"PartType1/Coordinates": np.c_[along, along, along], "PartType1/ParticleIDs": ids}
    [path] = write_hdf5(tmp_path / "snap", fields)
    with h5py.File(path, "r+") as root:
        root["Cells/OffsetsInFile/PartType1"] = [3, 9, 0, 6]
        root["Cells/Counts/PartType1"] = [3] * 4
    gpuzarr.compress_store(path, target, preset="cosmology")
    decompress_store(target, tmp_path / "back.hdf5")
    with h5py.File(tmp_path / "back.hdf5") as root:
        index = zip(
            root["Cells/OffsetsInFile/PartType1"], root["Cells/Counts/PartType1"], strict=True
        )
        found = [root["PartType1/ParticleIDs"][at : at + count].tolist() for at, count in index]
    assert found == [ids[cells == cell].tolist() for cell in range(4)]
