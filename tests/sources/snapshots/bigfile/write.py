"""Has the bigfile package write a snapshot of known values, as MP-Gadget lays one out.

`PART_007` beside it was made by `python write.py PART_007`, with bigfile 0.1.52.
"""

import sys

import numpy as np

HEADER = {
    "TotNumPart": np.array([6, 20, 0, 0, 0, 0], "u8"),
    "MassTable": [0.0] * 6,
    "Time": 0.25,
    "BoxSize": 1000.0,
    "Omega0": 0.3,
    "OmegaLambda": 0.7,
    "HubbleParam": 0.7,
    "UsePeculiarVelocity": np.int32(1),
    "UnitLength_in_cm": 3.085678e21,
    "UnitMass_in_g": 1.989e43,
    "UnitVelocity_in_cm_per_s": 1e5,
    "CodeVersion": "5.0 beta",
}


def columns(count=20):
    numbers = np.arange(count)
    return {
        "0/Position": numbers[:6, None] * [70.0, 110.0, 130.0] + 1,
        "0/Metals": (numbers[:6, None] / np.arange(1, 10)).astype(">f4"),
        "1/Position": numbers[:, None] * [170.0, 230.0, 290.0] % 1000 + 0.1,
        "1/Velocity": (numbers[:, None] * [1.5, -2, 3]).astype("f4"),
        "1/ID": numbers.astype("u8") + 2**40,
        "1/Mass": np.full(count, 0.4, "f4"),
        "4/Mass": np.empty(0, "f4"),
        "FOFGroups/Mass": np.array([3.0, 2.0], "f4"),
    }


def write(folder, count=20):
    import bigfile

    with bigfile.File(str(folder), create=True) as file:
        with file.create("Header") as block:
            for name, value in HEADER.items():
                block.attrs[name] = value
        for name, values in columns(count).items():
            files = 3 if name in ("1/Position", "FOFGroups/Mass") else min(len(values), 1)
            kind = np.dtype((values.dtype, values.shape[1:]))
            with file.create(name, dtype=kind, size=len(values), Nfile=files) as block:
                if len(values):
                    block.write(0, values)
                if name == "1/Mass":
                    block.attrs["units"] = "1e10 Msun/h"


if __name__ == "__main__":
    write(sys.argv[1])
