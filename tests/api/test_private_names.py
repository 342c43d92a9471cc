"""Other libraries' private names still do what gpuzarr needs, and only two modules use them."""

import ast
import asyncio
import re
from pathlib import Path

import numpy as np
import xarray as xr
from zarr.storage import LoggingStore, MemoryStore, WrapperStore

import gpuzarr
from gpuzarr.sources.objects import xarray_private
from gpuzarr.storage.zarr_private import run_sync, unwrapped

PACKAGE = Path(gpuzarr.__file__).parent
INTERNAL = re.compile(
    r"(zarr\.core|xarray\.(conventions|coding|core)|h5py\.(_hl|_objects))\b"
    r"|(zarr|xarray|dask|distributed|h5py|numcodecs)\b.*\._[a-z]"
)
OF_NAMED_TUPLES = {"_replace", "_asdict", "_fields"}


def nodes_that_run(node):
    """Type hints may name what Zarr's codec interface passes, though it exports none of it."""
    if not (isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from nodes_that_run(child)


def private_names(path, checks_attributes):
    for node in nodes_that_run(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from filter(INTERNAL.match, (prefix + alias.name for alias in node.names))
        elif checks_attributes and isinstance(node, ast.Attribute):
            is_own = getattr(node.value, "id", "") in ("self", "cls")
            if re.match("_[a-z]", node.attr) and not is_own and node.attr not in OF_NAMED_TUPLES:
                yield node.attr


def test_private_names_are_used_in_their_two_modules_alone():
    users = {
        path.name
        for path in PACKAGE.rglob("*.py")
        for is_reader in [path.relative_to(PACKAGE).parts[0] in ("sources", "storage", "codecs")]
        if set(private_names(path, is_reader)) - {"_pages"}  # S3Folder's own
    }
    assert users == {"zarr_private.py", "xarray_private.py"}


def test_coroutines_run_on_one_lasting_loop():
    async def loop():
        return asyncio.get_running_loop()

    first = run_sync(loop())
    assert first.is_running()
    assert run_sync(loop(), first, 60) is run_sync(loop()) is first


def test_wrappers_give_up_their_store():
    store = MemoryStore()
    assert unwrapped(WrapperStore(LoggingStore(store, log_level="ERROR"))) is store


def test_a_variable_in_its_file_is_told_from_a_loaded_one():
    store = MemoryStore()
    xr.Dataset({"a": ("x", [1.0])}).to_zarr(store, consolidated=False)
    variable = xr.open_zarr(store, chunks=None, consolidated=False)["a"].variable
    assert not xarray_private.is_in_memory(variable)
    assert xarray_private.is_in_memory(variable.load())


def test_variables_are_encoded_and_decoded_by_cf():
    packed = {"scale_factor": 0.5, "dtype": "i2", "_FillValue": -1}
    dataset = xr.Dataset({"a": ("x", [1.5, np.nan], {}, packed)}, {"height": 2})
    variables, _ = xarray_private.encode_variables(*xarray_private.split_dataset(dataset))
    stored = variables["a"]
    assert (stored.values.tolist(), stored.attrs["coordinates"]) == ([3, -1], "height")
    assert xarray_private.encode_variable(dataset["a"].variable).values.tolist() == [3, -1]
    np.testing.assert_array_equal(xarray_private.decode_variable("a", stored), [1.5, np.nan])
