"""Writes random NetCDF files with the NetCDF library, and describes headers as it reads them."""

import re
import shutil
import subprocess
import warnings

import netCDF4
import numpy as np

FORMATS = (
    "NETCDF3_CLASSIC",
    "NETCDF3_64BIT_OFFSET",
    "NETCDF3_64BIT_DATA",
    "NETCDF4_CLASSIC",
    *["NETCDF4"] * 4,
)
BOUND_ATTRIBUTE = re.compile(r"gpuzarr_(abs|pointwise)_error")
_CLASSIC_TYPES = ["i1", "i2", "i4", "f4", "f8"]
_TEXTS = ["", "K", "Zürich", "two words", "温度", 'a "quote" \\ ', "tab\t", "NaN", "12"]


class RandomFile:
    """A file of random dimensions, groups, types, fills, masks, packing and text."""

    def __init__(self, seed):
        self._rng, self._count = np.random.default_rng(seed), 0
        self.format = self.pick(FORMATS)
        self._is_enhanced = self.format == "NETCDF4"
        has_all_types = self.format in ("NETCDF4", "NETCDF3_64BIT_DATA")
        self._types = _CLASSIC_TYPES + ["u1", "u2", "u4", "i8", "u8"] * has_all_types

    def pick(self, choices):
        return choices[self._rng.integers(len(choices))]

    def _chance(self, share):
        return self._rng.random() < share

    def _name(self):
        """In no alphabetical order, so that sorting shows."""
        self._count += 1
        return f"{self.pick('zamQé')}{self._count}"

    def write(self, path):
        with netCDF4.Dataset(path, "w", format=self.format) as root, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if self._chance(0.3):
                root.set_fill_off()
            self._fill_group(root, {}, 0)

    def _fill_group(self, group, lengths, depth):
        own = {self._name(): int(self._rng.integers(1, 9)) for _ in range(self.pick([1, 2, 3]))}
        if lengths and self._chance(0.2):  # it hides one of an outer group
            own[self.pick(list(lengths))] = 3
        may_grow = True
        for name in own:
            grows = may_grow and self._chance(0.35)
            group.createDimension(name, None if grows else own[name])
            may_grow = self._is_enhanced or (may_grow and not grows)
            own[name] *= not (grows and self._chance(0.1))
        lengths = lengths | own
        self._add_attributes(group)
        names = [self._name() for _ in range(self.pick([1, 2, 4]))]
        names += [name for name in own if self._chance(0.4)]
        for name in self._rng.permutation(names).tolist():
            axes = [name] if name in own else self._axes(group, lengths)
            shape = tuple(lengths[axis] for axis in axes)
            kinds = [self._add_floats] * 4 + [self._add_integers] * 2
            if name not in own:
                kinds += [self._add_characters]
                kinds += [self._add_strings, self._add_user_type] * self._is_enhanced
            self._add_attributes(self.pick(kinds)(group, name, axes, shape))
        for _ in range(self.pick([0, 0, 1, 2]) * (self._is_enhanced and depth < 2)):
            self._fill_group(group.createGroup(self._name()), lengths, depth + 1)

    def _axes(self, group, lengths):
        axes = self._rng.permutation(list(lengths))[: self.pick([0, 1, 2, 2, 3])].tolist()
        if not self._is_enhanced:
            axes.sort(key=lambda axis: not group.dimensions[axis].isunlimited())
        return axes

    def _numbers(self, dtype, shape):
        if np.dtype(dtype).kind == "f":
            return self._rng.normal(0, 50, shape).astype(dtype)
        info = np.iinfo(dtype)
        return np.asarray(self._rng.integers(info.min, info.max, shape, dtype, endpoint=True))

    def _add_attributes(self, node):
        for _ in range(self.pick([0, 1, 3, 9])):
            name, choice = self._name(), self._rng.random()
            if choice < 0.3:
                node.setncattr(name, self.pick(_TEXTS).encode())
            elif choice < 0.35 and self.format != "NETCDF3_64BIT_DATA":
                node.setncattr(name, b"first line\nsecond line\n")
            elif choice < 0.4:
                node.setncattr(name, self.pick([b"caf\xe9", b"a\0b"]))
            elif choice < 0.55 and self._is_enhanced:
                texts = [self.pick(_TEXTS) for _ in range(self.pick([1, 2]))]
                node.setncattr_string(name, texts if len(texts) > 1 else texts[0])
            elif choice < 0.6:
                node.setncattr(name, np.array([np.nan, -np.inf], self.pick(["f4", "f8"])))
            else:
                node.setncattr(name, self._numbers(self.pick(self._types), self.pick([0, 1, 1, 3])))

    def _create(self, group, name, dtype, axes, values, fill=None, **attributes):
        deflates = self.format.startswith("NETCDF4") and dtype is not str and self._chance(0.3)
        variable = group.createVariable(name, dtype, axes, fill_value=fill, zlib=deflates)
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        for key, value in attributes.items():
            variable.setncattr(key, value)
        if values.size:
            variable[tuple(map(slice, values.shape)) or ...] = values
        return variable

    def _sprinkle(self, values, special):
        for value in special:
            values[self._rng.random(values.shape) < 0.12] = value

    def _add_floats(self, group, name, axes, shape):
        dtype, (centre, spread) = (
            self.pick(["f4", "f8"]),
            self.pick([(280, 10), (0.5, 0.5), (0, 3)]),
        )
        values = np.asarray(self._rng.normal(centre, spread, shape), dtype)
        low, high = np.array([centre - spread, centre + spread], dtype)
        fill = self.pick([None, None, -999, 1e20, np.nan, 0])
        attributes = self.pick(
            [
                {},
                {"valid_range": np.array([low, high])},
                {"valid_min": low},
                {"valid_max": high},
                {"valid_min": low, "valid_max": high},
                {"valid_range": np.array([low, high]), "valid_max": np.float32(centre)},
                {"valid_range": np.array([centre - spread - 0.1, centre + spread + 0.1])},
            ]
        )
        special = [netCDF4.default_fillvals[dtype] if fill is None else fill]
        if attributes:
            special += [low, high, np.nextafter(low, -999), np.nextafter(high, 999), -32000, 5000]
        if self._chance(0.3):
            attributes["missing_value"] = np.array([-9999, centre][: self.pick([1, 2])], dtype)
            special += list(attributes["missing_value"])
        if self._chance(0.15):
            attributes["scale_factor"] = np.array(0.5, dtype)
        self._sprinkle(values, [value for value in [*special, np.nan] if self._chance(0.7)])
        return self._create(group, name, dtype, axes, values, fill, **attributes)

    def _add_integers(self, group, name, axes, shape):
        dtype, attributes = self.pick([t for t in self._types if t[0] != "f"]), {}
        values, fill = self._numbers(dtype, shape), self.pick([None, 0, np.iinfo(dtype).max])
        if self._chance(0.5):
            kind = self.pick([np.float32, np.float64])
            attributes |= {"scale_factor": kind(0.01), "add_offset": kind(273.15)}
        if dtype[0] == "i" and self._chance(0.3):
            attributes["_Unsigned"] = "true"
        if self._chance(0.3):
            attributes["valid_range"] = np.array([1, 100], dtype)
        self._sprinkle(values, [netCDF4.default_fillvals[dtype] if fill is None else fill, 50])
        return self._create(group, name, dtype, axes, values, fill, **attributes)

    def _texts(self, shape):
        return np.asarray(
            np.array(_TEXTS, object)[self._rng.integers(len(_TEXTS), size=shape)], "O"
        )

    def _add_characters(self, group, name, axes, shape):
        if self._chance(0.2):
            letters = self._rng.integers(97, 123, shape, "u1")
            return self._create(group, name, "S1", axes, np.asarray(letters).view("S1"))
        group.createDimension(last := self._name(), 12)
        strings = np.asarray(np.strings.encode(self._texts(shape).astype("U12")), "S12")
        attributes = {"_Encoding": "utf-8"} if self._chance(0.4) else {}
        values = strings[..., None].view("S1")
        return self._create(group, name, "S1", [*axes, last], values, **attributes)

    def _add_strings(self, group, name, axes, shape):
        fill = self.pick([None, None, "K"])
        return self._create(group, name, str, axes, self._texts(shape), fill)

    def _add_user_type(self, group, name, axes, shape):
        if self._chance(0.5):
            names = {self._name(): number for number in (7, 0, 2)}
            kind = group.createEnumType(self.pick(["u1", "i4"]), self._name(), names)
            values = np.asarray(self._rng.choice([7, 0, 2], shape), kind.dtype)
            return self._create(group, name, kind, axes, values, 0)
        fields = [(self._name(), self.pick(self._types)) for _ in range(3)]
        kind = group.createCompoundType(np.dtype(fields), self._name())
        values = np.zeros(shape, kind.dtype)
        for field, dtype in fields:
            values[field] = self._numbers(dtype, shape)
        return self._create(group, name, kind, axes, values)


def groups_of(group):
    yield group
    for inner in group.groups.values():
        yield from groups_of(inner)


def header_of(path):
    """The lines of `ncdump -h` where it is installed, and netCDF4's account of the same.

    Both leave out the file's name, and the attributes that record a bound.
    """
    lines = []
    with netCDF4.Dataset(path) as root:
        for group in groups_of(root):
            lines += [group.path, *_attributes(group)]
            lines += [f"{d.name} {len(d)} {d.isunlimited()}" for d in group.dimensions.values()]
            lines += map(str, (group.cmptypes | group.enumtypes | group.vltypes).values())
            for variable in group.variables.values():
                kind = getattr(variable.datatype, "name", None) or variable.dtype
                lines += [f"{kind} {variable.name}{variable.dimensions}", *_attributes(variable)]
    if shutil.which("ncdump"):
        dump = subprocess.run(["ncdump", "-h", path], capture_output=True, check=True).stdout
        lines += dump.decode("latin-1").splitlines()[1:]
    return [line for line in lines if not BOUND_ATTRIBUTE.search(line)]


def _attributes(node):
    return [f"{name} = {node.getncattr(name, encoding='latin-1')!r}" for name in node.ncattrs()]
