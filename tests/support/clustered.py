"""A snapshot with halos of known sizes, which takes no time to make."""

import h5py
import numpy as np

BOX = 20.0


def clustered(side=20, halos=24, largest=400, seed=0):
    """Returns the fields of `side` cubed particles, by path. Some halos straddle the box's edge.

    Each halo is an isothermal sphere of 200 times the mean density, and the rest are at random.
    """
    chance, count = np.random.default_rng(seed), side**3
    sizes = np.geomspace(largest, 60, halos).astype(int)
    owner = np.repeat(np.arange(halos), sizes)
    radii = BOX / side * np.cbrt(sizes * 3 / (4 * np.pi * 200))
    centres = chance.uniform(0, BOX, (halos, 3))
    centres[0], centres[1, 0] = 0, BOX
    directions = chance.normal(size=(len(owner), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    positions, velocities = chance.uniform(0, BOX, (count, 3)), chance.normal(0, 200, (count, 3))
    distances = (radii[owner] * chance.random(len(owner)))[:, None]
    positions[: len(owner)] = centres[owner] + directions * distances
    velocities[: len(owner)] *= (0.1 * np.cbrt(sizes))[owner, None]
    velocities[: len(owner)] += chance.normal(0, 200, (halos, 3))[owner]
    order = chance.permutation(count)
    return {
        "PartType1/Coordinates": (positions[order] % BOX).astype("f4") % np.float32(BOX),
        "PartType1/Velocities": velocities[order].astype("f4"),
        "PartType1/ParticleIDs": order.astype("u4") + 1,
    }


def write_snapshot(path, fields, groups=None, **header):
    """Writes one HDF5 file. `groups` has the attributes of further groups, or of fields."""
    counts = [len(fields.get(f"PartType{number}/Coordinates", ())) for number in range(6)]
    usual = {"NumPart_ThisFile": counts, "NumPart_Total": counts, "NumFilesPerSnapshot": 1}
    usual |= {"MassTable": [0, 2.5, 0, 0, 0, 0], "BoxSize": BOX, "Time": 0.5, "Redshift": 1.0}
    with h5py.File(path, "w") as root:
        root.update(fields)
        stated = {key: value for key, value in (usual | header).items() if value is not None}
        for name, attributes in {"Header": stated, **(groups or {})}.items():
            (root[name] if name in root else root.create_group(name)).attrs.update(attributes)
    return path
