"""A small periodic lattice of particles, some of which have crossed the faces of their box."""

import numpy as np
import zarr

from gpuzarr.pipelines.sorting import table_sort
from tests.support.snapshots import BOX

SIDE = 16


def displaced(side=SIDE, dtype="f4", low=0.0, box=BOX, seed=0):
    """Positions in the order of their IDs."""
    home = np.indices((side,) * 3).reshape(3, -1).T / side
    noise = np.random.default_rng(seed).normal(0, 0.1 / side, home.shape)
    moved = home + 0.08 * np.sin(2 * np.pi * home[:, [1, 2, 0]]) + noise
    positions = (low + box * (moved % 1)).astype(dtype)
    return np.where(positions < low + box, positions, low).astype(dtype)


def lattice_fields(side=SIDE, group="PartType1", **options):
    """By path, in a shuffled order."""
    positions, chance = displaced(side, **options), np.random.default_rng(1)
    order = chance.permutation(side**3)
    fields = {
        "Coordinates": positions,
        "Velocities": (300 * np.sin(positions * (2 * np.pi / BOX))).astype("f4"),
        "ParticleIDs": np.arange(1, side**3 + 1, dtype="u8"),
    }
    return {f"{group}/{name}": values[order] for name, values in fields.items()}


def stored(store, read=np.asarray):
    """Every array by its path, by default as plain Zarr reads it."""
    members = zarr.open_group(store, mode="r").members(max_depth=None)
    return {path: read(node) for path, node in members if isinstance(node, zarr.Array)}


def use_small_runs(monkeypatch, rows=1024, pieces=2048):
    monkeypatch.setattr(table_sort, "RUN_ROWS", rows)
    monkeypatch.setattr(table_sort, "MOST_PIECES", pieces)
