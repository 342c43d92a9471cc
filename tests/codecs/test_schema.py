"""The JSON schema for Zarr's registry of extensions takes what the codec takes."""

import json

import jsonschema
import pytest

import gpuzarr
from tests.golden.files import FOLDER
from tests.support.toolchain import CODECS

SCHEMA = json.loads((CODECS / "zarr-extension" / "schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def test_it_is_a_schema():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


def test_stored_metadata_is_valid():
    documents = sorted(FOLDER.glob("zarr3/*/zarr.json"))
    assert documents
    for path in documents:
        (codec,) = json.loads(path.read_text())["codecs"]
        VALIDATOR.validate(codec)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"abs_error": 1, "keep": list(range(32)), "limits": [None, 5]},
        {"abs_error": 0.5, "lossless": False},
        {"pointwise_error": 0.5, "mode": "dense"},
        {"lossless": True},
        {"lossless": True, "lattice": 96},
    ],
)
def test_both_take(settings):
    metadata = {"name": "gpuzarr", "configuration": settings}
    VALIDATOR.validate(metadata)
    VALIDATOR.validate(json.loads(json.dumps(gpuzarr.GPUZarrCodec.from_dict(metadata).to_dict())))


@pytest.mark.parametrize(
    "settings",
    [
        {"abs_error": 0},
        {"abs_error": 1, "lattice": 0},
        {"abs_error": "1"},
        {"pointwise_error": 1},
        {"range_error": 0.1},
        {"abs_error": 1, "pointwise_error": 0.5, "lossless": True},
        {"abs_error": 1, "lossless": True},
        {"pointwise_error": 0.5, "lossless": True},
        {"abs_error": 1, "mode": "best"},
        {"abs_error": 1, "keep": list(range(33))},
        {"abs_error": 1, "limits": [0]},
    ],
)
def test_both_refuse(settings):
    metadata = {"name": "gpuzarr", "configuration": settings}
    assert not VALIDATOR.is_valid(metadata)
    with pytest.raises(gpuzarr.GPUZarrError):
        gpuzarr.GPUZarrCodec.from_dict(metadata)
