"""Has AMReX itself write a plotfile of known values: `python write.py FOLDER AXES SCALE [OPTIONS]`.

It needs pyAMReX, and not gpuzarr. The options are AMReX's, such as `fab.format=NATIVE_32`.
`plt00010` beside it was made by pyAMReX 26.10, with 3 axes and a scale of 1.
"""

import importlib
import sys

import numpy as np

VARIABLES = ["density", "x_velocity"]
SIDES, CELLS, PARTICLES = (16.0, 8.0, 12.0), (8, 4, 6), 40
# The lowest cell and the end of each patch of the finer levels, at a scale of 1.
PATCHES = {1: [((0, 0, 2), (8, 4, 6)), ((12, 4, 8), (16, 8, 12))], 2: [((4, 2, 6), (8, 6, 10))]}


def cell_values(level, variable, indices):
    """Exact in float32 too."""
    return 1 + level + variable / 4 + sum(i * w for i, w in zip(indices, (1, 64, -3), strict=False))


def particle_values(axes):
    """A row for each: its position, its mass and its velocity."""
    numbers = np.arange(PARTICLES)[:, None]
    positions = (numbers * [7, 11, 23] % PARTICLES + 0.5) / PARTICLES * SIDES
    return np.hstack([positions[:, :axes], 1e9 + numbers, (numbers * [1.5, -2, 3])[:, :axes]])


def _level(amr, number, axes, scale):
    cells = [(n * scale << number) - 1 for n in CELLS[:axes]]
    domain = amr.Box(amr.IntVect(0), amr.IntVect(*cells))
    geometry = amr.Geometry(domain, amr.RealBox([0.0] * axes, SIDES[:axes]), 0, [1] * axes)
    patches = [
        amr.Box(amr.IntVect(*low[:axes] * scale), amr.IntVect(*end[:axes] * scale - 1))
        for low, end in np.array(PATCHES.get(number, []))
    ]
    boxes = amr.BoxArray(amr.Vector_Box(patches or [domain]))
    boxes.max_size(4 * scale)
    values = amr.MultiFab(boxes, amr.DistributionMapping(boxes), len(VARIABLES), 0)
    for grid in values:
        view, first = values.array(grid).to_numpy(copy=False), grid.validbox().small_end
        indices = [i + first[axis] for axis, i in enumerate(np.indices(view.shape[:3])[:axes])]
        for variable in range(len(VARIABLES)):
            view[..., variable] = cell_values(number, variable, indices)
    return geometry, values


def _write_particles(amr, folder, geometries, values):
    """As Nyx's dark matter, with one integer more."""
    held = amr.ParticleContainer_pureSoA_3_0_default(
        amr.Vector_Geometry(list(geometries)),
        amr.Vector_DistributionMapping([level.dm() for level in values]),
        amr.Vector_BoxArray([level.box_array() for level in values]),
        amr.Vector_int([2, 2]),
    )
    names, rows = ["mass", "xvel", "yvel", "zvel"], particle_values(3)
    for name in names:
        held.add_real_comp(name, 1)
    held.add_int_comp("tag", 1)
    tile = held.define_and_return_particle_tile(0, 0, 0)
    tile.resize(PARTICLES)
    arrays, numbers = tile.get_struct_of_arrays(), np.arange(PARTICLES, dtype="u8")
    for column, column_values in enumerate(rows.T):
        arrays.get_real_data(column).to_numpy(copy=False)[:] = column_values
    arrays.get_int_data(0).to_numpy(copy=False)[:] = -numbers.astype("i4")
    # Two ranks, which both count from 1.
    arrays.get_idcpu_data().to_numpy(copy=False)[:] = 1 << 63 | numbers // 2 + 1 << 24 | numbers % 2
    held.redistribute()
    held.write_plotfile(folder, "DM", amr.Vector_string(names), amr.Vector_string(["tag"]))


def write(amr, folder, axes, scale):
    geometries, values = zip(*(_level(amr, n, axes, scale) for n in range(3)), strict=True)
    ratios = [amr.IntVect(2)] * 2
    amr.write_multi_level_plotfile(folder, values, VARIABLES, geometries, 0.5, [10, 20, 40], ratios)
    if axes == 3:
        _write_particles(amr, folder, geometries, values)


if __name__ == "__main__":
    library = importlib.import_module(f"amrex.space{sys.argv[2]}d")
    library.initialize(["amrex.verbose=0", *sys.argv[4:]])
    write(library, sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    library.finalize()
