"""Writes random HDF5 files from a seed, and describes all that h5py sees in a file."""

import h5py
import numpy as np

NUMBERS = ["i1", "u1", "<i2", ">u2", "<i4", ">i4", "<u8", ">i8", "f2", "<f4", ">f4", "<f8", ">f8"]
WORDS = [b"", b"a", b"full", b"two words ", "é温".encode(), b"line\nend"]
NAMES = ["a", "time", "x y", "é", "zarr.json", "..a", "b\\c", "Z", "c", b"caf\xe9"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, least=0):
    return tuple(int(n) for n in rng.integers(least, 5, rng.integers(least, 3)))


def random_dtype(rng, depth=0):
    def record():
        names = rng.permutation(["id", "a/b", "é", "mass"])[: rng.integers(1, 4)]
        shapes = (random_shape(rng, 1) if rng.random() < 0.3 else () for _ in names)
        parts = [
            (str(n), random_dtype(rng, depth + 1), s) for n, s in zip(names, shapes, strict=True)
        ]
        record = np.dtype(parts, align=rng.random() < 0.5)
        # With the padding, but without the flag, which h5py refuses on a record in a record.
        formats, offsets = zip(*record.fields.values(), strict=True)
        layout = {"formats": formats, "offsets": offsets, "itemsize": record.itemsize}
        return np.dtype({"names": record.names, **layout})

    makers = [
        *[lambda: np.dtype(pick(rng, NUMBERS))] * 4,
        lambda: np.dtype(pick(rng, ["?", "c8", "c16", "V3"])),
        lambda: h5py.string_dtype(pick(rng, ["ascii", "utf-8"]), pick(rng, [None, 1, 4, 9])),
        lambda: h5py.string_dtype(pick(rng, ["ascii", "utf-8"])),
        lambda: h5py.enum_dtype({"OFF": 0, "ON": 1, "é": 7}, pick(rng, ["u1", "<i4"])),
        lambda: h5py.vlen_dtype(pick(rng, ["u1", "<i4", "<f8"])),
        *[record] * (3, 1, 0)[depth],
    ]
    return pick(rng, makers)()


def random_values(rng, shape, dtype):
    values = np.zeros(shape, dtype)
    dtype = values.dtype
    if dtype.names:
        for name in dtype.names:
            values[name] = random_values(rng, values.shape, dtype[name])
    elif h5py.check_string_dtype(dtype):
        words = WORDS + [b"caf\xe9", b"\xff\xfe"] * (rng.random() < 0.3)
        for index in np.ndindex(values.shape):
            values[index] = pick(rng, words)
    elif row := h5py.check_vlen_dtype(dtype):
        for index in np.ndindex(values.shape):
            values[index] = random_values(rng, (rng.integers(1, 4),), row)
    elif dtype.kind == "b" or h5py.check_enum_dtype(dtype):
        values[...] = rng.integers(2, size=values.shape)
    else:
        values[...] = np.frombuffer(rng.bytes(values.nbytes), dtype).reshape(values.shape)
    return values


def add_attributes(rng, node):
    for number in rng.permutation(len(NAMES))[: rng.integers(3)]:
        dtype, shape = random_dtype(rng), random_shape(rng)
        if rng.random() < 0.1:
            node.attrs[NAMES[number]] = h5py.Empty(dtype)
            continue
        space = h5py.h5s.create_simple(shape) if shape else h5py.h5s.create(h5py.h5s.SCALAR)
        name = NAMES[number] if isinstance(NAMES[number], bytes) else NAMES[number].encode()
        attribute = h5py.h5a.create(node.id, name, h5py.h5t.py_create(dtype, True), space)
        if 0 not in shape:
            attribute.write(random_values(rng, shape, dtype), h5py.h5t.py_create(dtype))


def random_storage(rng, shape, dtype):
    options = {}
    if not dtype.hasobject and not dtype.subdtype and dtype.kind != "V" and rng.random() < 0.4:
        options["fillvalue"] = random_values(rng, (), dtype)[()]
    if h5py.check_string_dtype(dtype) and rng.random() < 0.3:
        options["fillvalue"] = pick(rng, [b"?", b"\xe9"])
    if shape and rng.random() < 0.6:
        options["maxshape"] = tuple(pick(rng, [n or None, n or None, n + 2, None]) for n in shape)
        options["chunks"] = tuple(
            int(rng.integers(max(n // 2, 1), n + 1)) if n else 1 for n in shape
        )
        options |= {"compression": pick(rng, [None, "gzip", "lzf"]), "shuffle": rng.random() < 0.5}
        options["fletcher32"] = not dtype.hasobject and rng.random() < 0.3
    return options


def add_dataset(rng, group, name):
    dtype, shape = random_dtype(rng), random_shape(rng)
    if dtype.kind in "iuf" and rng.random() < 0.3:  # large enough to be read without h5py
        shape = (int(rng.integers(90, 130)), int(rng.integers(90, 130)))
    elif rng.random() < 0.1:
        dtype = np.dtype((dtype, random_shape(rng, 1)))
    dataset = group.create_dataset(name, shape, dtype, **random_storage(rng, shape, dtype))
    written = tuple(n if rng.random() < 0.7 else n // 2 for n in shape)
    if 0 not in written:
        space, memory = dataset.id.get_space(), h5py.h5s.ALL
        if shape:
            space.select_hyperslab((0,) * len(shape), written)
            memory = h5py.h5s.create_simple(written)
        values = random_values(rng, written, dtype)
        dataset.id.write(memory, space, values, h5py.h5t.py_create(dtype))
    return dataset


def add_members(rng, group, nodes, depth):
    for name in (NAMES[n] for n in rng.permutation(len(NAMES))[: rng.integers(1, 5 - depth)]):
        draw = rng.random()
        if draw < 0.15 and depth < 2:
            node = group.create_group(name, track_order=rng.random() < 0.5)
            add_members(rng, node, nodes, depth + 1)
        elif draw < 0.3:
            group[name] = pick(rng, [h5py.SoftLink(pick(rng, ["/a", "time"])), pick(rng, nodes)])
            continue
        elif draw < 0.38:
            dtype = random_dtype(rng)
            if rng.random() < 0.5:
                group[name] = dtype
            else:
                group.create_dataset(name, dtype=dtype)
            add_attributes(rng, group[name])
            continue
        else:
            node = add_dataset(rng, group, name)
        nodes.append(node)
        add_attributes(rng, node)


def write_random_file(path, seed):
    rng = np.random.default_rng(seed)
    options = {
        "libver": pick(rng, ["earliest", "latest"]),
        "track_order": rng.random() < 0.5,
        "userblock_size": pick(rng, [0, 0, 0, 512]),
    }
    with h5py.File(path, "w", **options) as root:
        root.attrs["seed"], nodes = seed, [root["/"]]
        add_attributes(rng, root)
        add_members(rng, root, nodes, 0)
        datasets = [node for node in nodes if isinstance(node, h5py.Dataset)]
        scales = [node for node in datasets if node.ndim == 1 and rng.random() < 0.5]
        for scale in scales:
            scale.make_scale(pick(rng, ["", "height"]))
        for axis in (axis for node in datasets if node not in scales for axis in node.dims):
            if rng.random() < 0.3:
                axis.label = pick(rng, ["x", "é"])
            for scale in scales:
                if rng.random() < 0.5:
                    axis.attach_scale(scale)
    if options["userblock_size"]:
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")


def plain(values):
    """Values as lists and bytes, which are equal only if all their bits are."""
    if isinstance(values, h5py.Empty | str | bytes):
        return values
    values = np.asarray(values)
    if values.dtype.names:
        return {name: plain(values[name]) for name in values.dtype.names}
    if values.dtype.hasobject:
        # What was never written is empty, whichever object h5py gives for it.
        return values.shape, [
            plain(i) if hasattr(i, "__len__") and len(i) else None for i in values.flat
        ]
    return values.shape, values.dtype.str, values.tobytes()


def describe(path):
    """What h5py sees, by the path of each name. A second name for a node gives the first."""
    seen, found = {}, {}

    def visit(address, node):
        entry = found[address] = {"is": seen.setdefault(node, address)}
        if entry["is"] != address:
            return
        names = [name for name in node.attrs if name not in ("DIMENSION_LIST", "REFERENCE_LIST")]
        for name in names:
            entry["attribute", name] = node.attrs.get_id(name).get_type(), plain(node.attrs[name])
        if isinstance(node, h5py.Datatype):
            entry["type"] = node.id.copy()
        elif isinstance(node, h5py.Dataset):
            entry |= {"type": node.id.get_type(), "shape": node.shape, "values": plain(node[()])}
            if node.shape is not None:
                entry["maxshape"] = node.maxshape
                entry["scales"] = [axis.values() for axis in node.dims]
            if not node.dtype.subdtype and (node.dtype.kind != "V" or not node.dtype.hasobject):
                entry["fill"] = plain(node.fillvalue)
        else:
            entry["members"] = list(node.id)
            for name in node.id:
                if node.id.links.get_info(name).type == h5py.h5l.TYPE_SOFT:
                    found[address + b"/" + name] = {"soft": node.id.links.get_val(name)}
                else:
                    visit(address + b"/" + name, node[name])

    with h5py.File(path, "r+") as root:  # HDF5 may write to read the fill value of text
        visit(b"", root["/"])
        for entry in found.values():
            for key, value in entry.items():  # which outlive the file
                if key == "scales":
                    entry[key] = [[seen[scale] for scale in axis] for axis in value]
                elif key == "type":
                    entry[key] = type_facts(value)
                elif key[0] == "attribute":
                    entry[key] = type_facts(value[0]), value[1]
        found["user block"] = {"bytes": path.read_bytes()[: root.userblock_size]}
    return {(address, key): fact for address, entry in found.items() for key, fact in entry.items()}


def type_facts(kind):
    """Its layout, and what NumPy's `==` leaves out: encodings, padding and names for values."""
    if kind.get_class() == h5py.h5t.COMPOUND:
        numbers = range(kind.get_nmembers())
        return kind.dtype, [type_facts(kind.get_member_type(n)) for n in numbers]
    if kind.get_class() == h5py.h5t.ARRAY:
        return kind.get_array_dims(), type_facts(kind.get_super())
    padding = kind.get_class() == h5py.h5t.STRING and kind.get_strpad()
    return kind.dtype, dict(kind.dtype.metadata or {}), padding
