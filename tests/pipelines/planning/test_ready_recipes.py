"""The recipes that ship with the package."""

from pathlib import Path

import numpy as np
import pytest

import gpuzarr
from gpuzarr.pipelines.planning.ready_recipes import ready_recipes
from tests.support.toolchain import ROOT


def bound(recipe):
    report = gpuzarr.compress_store({"TS": np.ones(3)}, "out", recipe=recipe, dry_run=True)
    return report.abs_error


def test_every_recipe_of_the_checkout_is_in_the_package():
    own = {path.stem: path.read_text() for path in ROOT.glob("pipelines/*.toml")}
    assert {name: path.read_text() for name, path in ready_recipes().items()} == own != {}


def test_a_name_finds_one_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("climate").mkdir()
    assert bound("climate") == bound("Climate") == bound(ROOT / "pipelines/climate.toml") == 0.005
    Path("browse").write_text("abs_error = 3")
    assert bound("browse") == 3
    with pytest.raises(gpuzarr.GPUZarrError, match="ready recipes: archive, browse, climate"):
        bound("weather")
    with pytest.raises(gpuzarr.GPUZarrError, match="no such file: for the ready one, give"):
        bound("mine/climate.toml")
