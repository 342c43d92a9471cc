"""Results and codecs that release 0.1.0 pickled load in this version.

That release's own code wrote the file, with each result beside its `to_dict()`.
"""

import pickle
from pathlib import Path

import pytest

import gpuzarr


@pytest.fixture
def loaded():
    return pickle.loads(Path(__file__).with_name("0.1.0-objects.pickle").read_bytes())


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
