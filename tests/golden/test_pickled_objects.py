"""Results, codecs, profilers and functions that release 0.1.0 pickled load in this version.

That release's own code wrote the files, with each result beside its `to_dict()`.
"""

import pickle
from importlib import import_module
from pathlib import Path

import pytest

import gpuzarr
from gpuzarr.text import json_of


@pytest.fixture
def loaded():
    files = (Path(__file__).with_name(f"0.1.0-{name}.pickle") for name in ("objects", "names"))
    return {key: value for file in files for key, value in pickle.loads(file.read_bytes()).items()}


def known_part(found, earlier):
    """Leave out the keys that later versions have added."""
    if isinstance(earlier, dict):
        return {key: known_part(found[key], value) for key, value in earlier.items()}
    if isinstance(earlier, list | tuple):
        return type(earlier)(known_part(*pair) for pair in zip(found, earlier, strict=True))
    return found


def test_results_have_their_fields_and_print(loaded):
    (report, _), (verdict, _) = loaded["results"]
    assert (report.status, bool(report.profile.stages)) == ("written", True)
    assert (verdict.ok, verdict.spectra[0].path) == (True, "PartType1/Coordinates")
    for result, fields in loaded["results"]:
        assert known_part(result.to_dict(), fields) == fields
        assert "PartType1/Coordinates" in str(result)


def test_codecs_have_their_settings(loaded):
    assert loaded["codecs"] == [
        gpuzarr.GPUZarrCodec(abs_error=0.1, keep=[1.0], limits=(0, 5), mode="dense"),
        gpuzarr.GPUZarr(pointwise_error=0.1),
    ]


def test_public_functions_and_classes_are_todays(loaded):
    assert len(loaded["names"]) == 17
    for (module, name), found in loaded["names"].items():
        assert found is getattr(import_module(module), name)


def test_a_profiler_gives_its_profile(loaded):
    profiler, fields = loaded["profiler"]
    assert fields["stages"]
    assert known_part(json_of(profiler.profile()), fields) == fields
