"""Restates a plan in the part of HDF5 that NetCDF reads. The rest it hides, or crashes on."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuzarr.pipelines.plan import ArrayPlan, Plan


def within_netcdf(plan: Plan) -> Plan:
    plan = replace(plan, warnings=list(plan.warnings))
    groups = {path: _attributes(plan, path, found) for path, found in plan.source.groups.items()}
    arrays = [_array(plan, array) for array in plan.arrays]
    return replace(plan, source=replace(plan.source, groups=groups), arrays=arrays)


def _array(plan: Plan, array: ArrayPlan) -> ArrayPlan:
    dtype, attributes = array.dtype, _attributes(plan, array.path, array.source.attributes)
    if dtype.kind == "b":  # as xarray stores it
        dtype, attributes = np.dtype("i1"), {"dtype": "bool", **attributes}
    elif dtype == np.float16:
        dtype = np.dtype("<f4")
        plan.warnings.append(f"/{array.path} is written as float32, as NetCDF has no float16")
    return replace(array, dtype=dtype, source=replace(array.source, attributes=attributes))


def _attributes(plan: Plan, path: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """NetCDF has no booleans, and no tables."""
    restated = dict(attributes)
    for name, value in attributes.items():
        items = value if isinstance(value, list) else [value]
        if items and all(isinstance(item, bool) for item in items):
            restated[name] = np.array(value, "i1")
        elif any(isinstance(item, list) for item in items):
            restated[name] = json.dumps(value)
            plan.warnings.append(f"the attribute {name} of /{path} is written as JSON text")
    return restated


def shadows_a_dimension(plan: Plan) -> set[str]:
    """The paths of arrays that have the name of a dimension in their group, but not its values."""
    dimensions = {
        posixpath.join(posixpath.dirname(array.path), name)
        for array in plan.arrays
        for name in filter(None, array.source.dimension_names or ())
    }
    return {
        array.path
        for array in plan.arrays
        if array.path in dimensions
        and array.source.dimension_names != (posixpath.basename(array.path),)
    }
