"""Holds gpuzarr's uses of names that xarray does not make public, each in one function.

tests/api/test_private_names.py fails if one of them goes, or if another module uses one.
"""

from __future__ import annotations

from typing import Any


def is_in_memory(variable: Any) -> bool:
    """Return whether a variable's values are loaded, without loading them."""
    return bool(variable._in_memory)


def split_dataset(dataset: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Return a dataset's variables and attributes, with its coordinates noted as CF has them."""
    from xarray.conventions import encode_dataset_coordinates

    variables, attributes = encode_dataset_coordinates(dataset)
    return variables, attributes


def encode_variables(
    variables: dict[Any, Any], attributes: dict[Any, Any]
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Encode a dataset's variables and attributes as xarray would store them."""
    from xarray.conventions import cf_encoder

    variables, attributes = cf_encoder(variables, attributes)
    return variables, attributes


def encode_variable(variable: Any, name: str | None = None) -> Any:
    """Encode one variable as its `encoding` says."""
    from xarray.conventions import encode_cf_variable

    return encode_cf_variable(variable, name=name)


def decode_variable(name: str, variable: Any, **options: Any) -> Any:
    """Decode one stored variable as xarray would on reading it."""
    from xarray.conventions import decode_cf_variable

    return decode_cf_variable(name, variable, **options)
