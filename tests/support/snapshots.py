"""Small snapshots in each format, written from the formats' descriptions without gpuzarr's help."""

import struct

import h5py
import numpy as np

from gpuzarr.indexing.regular_grid import whole
from gpuzarr.sources.opening import open_source

BOX = 100.0
MASS_TABLE = [0.0, 2.5, 0.0, 0.0, 0.0, 0.0]


def values_of(path):
    source = open_source(path)
    return {array.path: array.reader.read(whole(array.shape)) for array in source.arrays}


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for path, values in expected.items():
        assert found[path].dtype.newbyteorder("=") == values.dtype, path
        np.testing.assert_array_equal(found[path], values, path)


def particles(counts=(30, 50, 0, 0, 7, 0), real="f4", ids="u4", seed=0):
    """By path. Dark matter has its mass in the table."""
    chance, fields, first = np.random.default_rng(seed), {}, 2**40 if ids == "u8" else 1
    for number, count in enumerate(counts):
        own = {
            "Coordinates": chance.uniform(0, BOX, (count, 3)).astype(real),
            "Velocities": chance.normal(0, 300, (count, 3)).astype(real),
            "ParticleIDs": chance.permutation(np.arange(first, first + count, dtype=ids)),
        }
        names = ["Masses"] * (number != 1) + ["InternalEnergy", "Density"] * (number == 0)
        own |= {name: chance.lognormal(0, 3, count).astype(real) for name in names}
        fields |= {f"PartType{number}/{name}": values for name, values in own.items() if count}
        first += count
    return fields


def counts_of(fields):
    return [len(fields.get(f"PartType{number}/Coordinates", ())) for number in range(6)]


def shares(fields, files):
    return [
        {p: np.array_split(v, files)[index] for p, v in fields.items()} for index in range(files)
    ]


def record(content, order="<"):
    marker = struct.pack(f"{order}I", len(content))
    return marker + content + marker


def gadget_header(counts, totals, files=1, order="<", high=(0,) * 6, time=0.5):
    return struct.pack(
        f"{order}6I6d2d2i6I2i4d2i6Ii60x",
        *(*counts, *MASS_TABLE, time, 1 / time - 1, 0, 0, *totals, 0, files),
        *(BOX, 0.3, 0.7, 0.7, 0, 0, *high, 0),
    )


GADGET_BLOCKS = {
    "POS": "Coordinates",
    "VEL": "Velocities",
    "ID": "ParticleIDs",
    "MASS": "Masses",
    "U": "InternalEnergy",
    "RHO": "Density",
}


def write_gadget(stem, fields, files=1, order="<", version=1, extra=None, **header):
    """`extra` has further blocks by label, as a list with each file's bytes."""
    paths = [stem if files == 1 else stem.with_name(f"{stem.name}.{n}") for n in range(files)]
    for index, (path, own) in enumerate(zip(paths, shares(fields, files), strict=True)):
        options = {"totals": counts_of(fields), "files": files, "order": order} | header
        blocks = {"HEAD": gadget_header(counts_of(own), **options)}
        for label, name in GADGET_BLOCKS.items():
            arrays = (values for key, values in own.items() if key.endswith(f"/{name}"))
            blocks[label] = b"".join(
                a.astype(a.dtype.newbyteorder(order)).tobytes() for a in arrays
            )
        blocks |= {label: contents[index] for label, contents in (extra or {}).items()}
        with path.open("wb") as file:
            for label, content in blocks.items():
                tag = label.ljust(4).encode() + struct.pack(f"{order}I", len(content) + 8)
                file.write(record(tag, order) * (version == 2 and bool(content)))
                file.write(record(content, order) * bool(content))
    return paths


def write_hdf5(stem, fields, files=1, **header):
    names = [f"{stem.name}{f'.{n}' * (files > 1)}.hdf5" for n in range(files)]
    for name, own in zip(names, shares(fields, files), strict=True):
        with h5py.File(stem.with_name(name), "w") as root:
            root.create_group("Header").attrs.update(
                {
                    "NumPart_ThisFile": np.array(counts_of(own), "i4"),
                    "NumPart_Total": np.array(counts_of(fields), "u4"),
                    "NumPart_Total_HighWord": np.zeros(6, "u4"),
                    "NumFilesPerSnapshot": np.int32(files),
                    "MassTable": MASS_TABLE,
                    "BoxSize": BOX,
                    "Time": 0.5,
                    "Redshift": 1.0,
                }
                | header
            )
            for path, values in own.items():
                if len(values):
                    root.create_dataset(path, data=values).attrs["to_cgs"] = np.float32(2)
    return [stem.with_name(name) for name in names]


def write_catalogue(stem, fields, counts, files):
    """As AREPO and Gadget-4 do. `counts` has the start of each table's counts in the header."""
    paths = [stem.with_name(f"{stem.name}.{n}.hdf5") for n in range(files)]
    for path, own in zip(paths, shares(fields, files), strict=True):
        with h5py.File(path, "w") as root:
            header = root.create_group("Header").attrs
            header.update(NumFiles=np.int32(files), BoxSize=BOX, Time=1.0)
            for name, values in own.items():
                count = counts[name.split("/")[0]]
                header[f"{count}_ThisFile"] = np.int32(len(values))
                header[f"{count}_Total"] = np.int32(len(fields[name]))
                root.update({name: values} if len(values) else {})
    return paths


TIPSY_FIELDS = {
    0: ("Density", "Temperature", "Softening", "Metallicity", "Potential"),
    1: ("Softening", "Potential"),
    4: ("Metallicity", "FormationTime", "Softening", "Potential"),
}


def write_tipsy(path, order=">", positions="f4", velocities="f4", padding=4, low=-0.5, gas=20):
    """Returns its particles, 60 by default."""
    chance, fields, counts = np.random.default_rng(1), {}, {0: gas, 1: 35, 4: 5}
    content = struct.pack(f"{order}d5i", 0.25, gas + 40, 3, *counts.values()) + bytes(padding)
    for number, count in counts.items():
        own = {
            "Masses": chance.random(count, "f4"),
            "Coordinates": chance.random((count, 3), positions) + low,
            "Velocities": chance.standard_normal((count, 3), velocities),
        } | {name: chance.random(count, "f4") for name in TIPSY_FIELDS[number]}
        for row in range(count):
            for values in own.values():
                content += values[row : row + 1].astype(values.dtype.newbyteorder(order)).tobytes()
        fields |= {f"PartType{number}/{name}": values for name, values in own.items()}
    path.write_bytes(content)
    return fields


def _crc_step(register):
    for _ in range(8):
        register = register >> 1 ^ 0xC96C5795D7870F42 * (register & 1)
    return register


_CRC_TABLE = [_crc_step(byte) for byte in range(256)]


def sealed(content):
    """With the eight bytes that clear the register of a reflected CRC-64 (ECMA-182)."""
    register = 2**64 - 1
    for byte in content:
        register = _CRC_TABLE[(register ^ byte) & 255] ^ register >> 8
    return content + register.to_bytes(8, "little")


def hacc_variables(count, seed=0):
    chance = np.random.default_rng(seed)
    floats = {name: chance.uniform(0, BOX, count).astype("f4") for name in ("x", "y", "z", "phi")}
    floats |= {name: chance.normal(0, 99, count).astype("f4") for name in ("vx", "vy", "vz")}
    return floats | {"id": chance.integers(2**50, size=count), "mask": np.ones(count, "u2")}


def write_genericio(path, variables, rows, order="<", ranks=None, filter_name=None):
    """`rows` is each rank's count. With a `filter_name`, even an empty one, blocks have a table."""
    count, has_table = len(variables), filter_name is not None
    rank_table = 168 + 272 * count
    block_table = rank_table + 48 * len(rows)
    size = block_table + 48 * len(rows) * count * has_table
    header = (b"HACC01L\0" if order == "<" else b"HACC01B\0") + struct.pack(
        f"{order}12Q6d2Q",
        *(size, sum(rows), ranks or len(rows), 1, 1, count, 272, 168, len(rows), 48, rank_table),
        *(168, 0, 0, 0, BOX, BOX, BOX, 48 * has_table, block_table * has_table),
    )
    for name, values in variables.items():
        flags = {"f": 3, "i": 2, "u": 0}[values.dtype.kind] | {"x": 4, "y": 8, "z": 16}.get(name, 0)
        header += struct.pack(f"{order}256s2Q", name.encode(), flags, values.itemsize)
    body = table = b""
    for rank, stop in enumerate(np.cumsum(rows)):
        header += struct.pack(f"{order}6Q", rank, 0, 0, rows[rank], size + 8 + len(body), rank)
        for values in variables.values():
            block = values[stop - rows[rank] : stop].astype(values.dtype.newbyteorder(order))
            table += struct.pack(
                f"{order}32s2Q", filter_name or b"", size + 8 + len(body), block.nbytes
            )
            body += sealed(block.tobytes())
    path.write_bytes(sealed(header + table * has_table) + body)
