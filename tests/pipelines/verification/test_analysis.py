"""A new check for `verify` is one class and one entry in a list."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

import gpuzarr
from gpuzarr import verify_api
from gpuzarr.cli.main import main
from gpuzarr.errors import UsageError
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.pipelines.verification.analysis import AnalysisResult


@dataclass(frozen=True)
class MeanVerdict:
    path: str
    shift: float

    def problem(self):
        return f"the mean of /{self.path} moves" if abs(self.shift) > 0.1 else None

    def _table_row(self):
        return {"mean": self.path, "shift": f"{self.shift:.2f}"}


class MeanAnalysis:
    name, uses_gpu = "a mean", False
    drawn = None

    @classmethod
    def from_options(cls, options):
        return cls()

    def subjects(self, source):
        return [array for array in source.arrays if array.dtype.kind == "f"]

    def run(self, runner, source, pairs, subjects):
        return [self.result(pair) for pair in subjects]

    def result(self, pair):
        region = whole(pair.stored.shape)
        shift = (pair.checker.decoded.read(region) - pair.block_reader.read(region)).mean()
        verdict = MeanVerdict(pair.stored.path, float(shift))
        warnings = (f"/{verdict.path} is only a toy",)
        return AnalysisResult(
            verdict, warnings, lambda _: self.drawn.append(verdict.path), abs(shift)
        )


@pytest.fixture
def source(tmp_path, target, monkeypatch):
    """Under a bound of 0.5, whole numbers stay and 1.25 becomes 1."""
    monkeypatch.setattr(verify_api, "ANALYSES", (*verify_api.ANALYSES, MeanAnalysis))
    ramp = np.arange(64.0)
    arrays = {"even": ramp, "ids": np.arange(64), "skewed": ramp + 0.25}
    xr.Dataset({name: ("x", a) for name, a in arrays.items()}).to_netcdf(tmp_path / "in.nc")
    gpuzarr.compress_store(tmp_path / "in.nc", target, abs_error=0.5)
    return tmp_path / "in.nc"


def test_a_check_decides_the_verdict_and_is_shown(source, target, capsys):
    verdict = gpuzarr.verify_store(target, source)
    assert [(v.path, round(v.shift, 1)) for v in verdict.analyses] == [
        ("even", 0),
        ("skewed", pytest.approx(-0.25, abs=0.06)),
    ]
    assert (verdict.problems, verdict.spectra) == (("the mean of /skewed moves",), ())
    assert "/even is only a toy" in verdict.warnings
    lines = [line.split() for line in str(verdict).splitlines()]
    assert ["mean", "shift", "result"] in lines
    assert ["skewed", "-0.25", "FAILED"] in lines
    assert main(["verify", str(target), "--against", str(source), "--json"]) == 1
    assert [v["path"] for v in json.loads(capsys.readouterr().out)["analyses"]] == [
        "even",
        "skewed",
    ]


def test_a_check_draws_its_worst_array_first(source, target, tmp_path, monkeypatch):
    monkeypatch.setattr(MeanAnalysis, "drawn", [])
    monkeypatch.setattr(verify_api, "draw", lambda _, __, rows: [r(None) or "" for r in rows])
    gpuzarr.verify_store(target, source, plot=tmp_path / "plot.png")
    assert MeanAnalysis.drawn == ["skewed", "even"]


def test_a_check_is_not_given_a_damaged_array(source, target):
    (target / "skewed/c/0").write_bytes(b"damaged")
    verdict = gpuzarr.verify_store(target, source)
    assert ([v.path for v in verdict.analyses], verdict.ok) == (["even"], False)


def test_a_check_needs_a_source(source, target):
    with pytest.raises(UsageError, match="a mean needs a source"):
        gpuzarr.verify_store(target)
