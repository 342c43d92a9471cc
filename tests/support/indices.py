"""Seeded indices of integers, slices, None and an ellipsis, and arrays with many tiles."""

import numpy as np

from tests.support import awkward

# Each has its own way of merging axes into slices, rows, columns and components.
SHAPES = [
    (),
    (1,),
    (13_000,),
    (4500, 3),
    (140, 150),
    (19, 37, 45),
    (3, 1, 5, 30, 40),
    (21, 22, 23, 3),
    (2200, 2, 2),
    (40, 9, 7, 5),
    (5, 4, 3, 2, 6, 7),
    (0, 50),
]


def random_index(rng, shape):
    def item(length):
        if length and rng.random() < 0.25:
            return int(rng.integers(-length, length))
        ends = [
            None if rng.random() < 0.25 else int(rng.integers(-length - 2, length + 3))
            for _ in range(2)
        ]
        step = int(rng.choice([1, 1, 1, -1, 2, -3, 7, 33, -70, 5000]))
        is_empty = not range(length)[slice(*ends, step)]
        return slice(*(ends[::-1] if is_empty and rng.random() < 0.9 else ends), step)

    items = [item(length) for length in shape]
    if rng.random() < 0.3:
        start, stop = sorted(rng.integers(0, len(shape) + 1, 2))
        items[start:stop] = [...]
    if rng.random() < 0.2:
        items.insert(rng.integers(len(items) + 1), None)
    return items[0] if len(items) == 1 and rng.random() < 0.5 else tuple(items)


def holed_field(shape, dtype, seed=0):
    """With NaN, if it is of floats, and a stretch of noise that makes raw tiles."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    values = awkward.field(shape, "f8", seed) * 5 + 60
    if dtype.kind in "iu":
        return np.array(values, dtype)
    values = np.where(rng.random(shape) < 0.02, np.nan, values)
    values = np.array(values - 0.5j * values if dtype.kind == "c" else values, dtype)
    noisy = values.reshape(-1)[: values.size // 4 * (seed % 2)].view("u1")
    noisy[:] = rng.integers(0, 256, noisy.size)
    return values
