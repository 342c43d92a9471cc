import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.pipelines.planning.rules import read_recipe
from tests.support import awkward
from tests.support.toolchain import ROOT

RECIPE = """
range_error = 1e-3  # für alles
[fields."gas/*"]
abs_error = 0.5
chunks = [8, 96]
[fields.absent]
optional = true
lossless = true
"""


@pytest.fixture
def group():
    group = zarr.create_group({})
    for path in ("gas/T", "gas/rho", "stars/T", "lat"):
        group.create_array(path, data=awkward.field())
    group.create_array("ids", data=np.arange(5))
    return group


def bounds(group, target, **settings):
    report = gpuzarr.compress_store(group, target, dry_run=True, **settings)
    return {
        a.path: a.abs_error or a.range_error for a in report.arrays if a.abs_error or a.range_error
    }


def test_later_patterns_win_and_a_bare_name_matches_in_any_group(group, target):
    fields = {"gas/*": {"range_error": 0.25}, "T": {"abs_error": 2}, "/stars/T": {"lossless": True}}
    assert bounds(group, target, abs_error=1, fields=fields) == {"gas/T": 2, "gas/rho": 0.25}


def test_only_its_own_name_makes_a_coordinate_lossy(group, target):
    assert "lat" not in bounds(group, target, fields={"*": {"abs_error": 1}})
    assert bounds(group, target, lossless=True, fields={"lat": {"abs_error": 1}}) == {"lat": 1}
    fields = {"lat": {"lossless": True}, "*": {"abs_error": 1}}
    assert "lat" not in bounds(group, target, fields=fields)


def test_the_plan_names_the_rule_that_each_field_got(group, target, tmp_path):
    def rules(source=group, **settings):
        report = gpuzarr.compress_store(source, target, dry_run=True, **settings)
        assert all(array.rule in str(report) for array in report.arrays)
        return {array["path"]: array["rule"] for array in report.to_dict()["arrays"]}

    (tmp_path / "r.toml").write_text(RECIPE, "utf-8")
    fields = {"rho": {"abs_error": 3}, "T": {"mode": "dense"}}
    assert rules(recipe=tmp_path / "r.toml", fields=fields) == {
        "gas/T": "recipe: gas/*",
        "gas/rho": "field: rho",
        "stars/T": "recipe: general bound",
        "lat": "convention: coordinate",
        "ids": "type: integers",
    }
    assert rules(recipe=tmp_path / "r.toml", lossless=True)["stars/T"] == "general bound"
    assert rules(preset="Cosmology")["gas/rho"] == "preset: physical quantity"
    gpuzarr.compress_store(awkward.field(), tmp_path / "a.zarr", abs_error=1)
    assert rules(tmp_path / "a.zarr") == {"": "as in the source"}


def test_keywords_are_read_in_any_letter_case_but_patterns_are_not(group, target, tmp_path):
    recipe = 'MODE = "DENSE"\nAbs-Error = 1\n[Fields.T]\nABS_ERROR = 2\nMode = "Fast"\n'
    (tmp_path / "r.toml").write_text(recipe + "[Fields.RHO]\nOptional = true\nabs_error = 3")
    report = gpuzarr.compress_store(group, target, recipe=tmp_path / "r.toml", dry_run=True)
    found = {array.path: (array.abs_error, array.mode) for array in report.arrays}
    assert (found["gas/T"], found["gas/rho"]) == ((2, "fast"), (1, "dense"))


def test_a_bound_on_integers_is_pointed_out(group, target):
    report = gpuzarr.compress_store(group, target, lossless=True, fields={"ids": {"abs_error": 3}})
    assert report.warnings == ("ids stays exact in spite of its bound, as it holds integers",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_recipe_reads_however_it_was_saved(encoding, newline, group, target, tmp_path):
    (tmp_path / "r.toml").write_text(RECIPE, encoding, newline=newline)
    found = bounds(group, target, recipe=tmp_path / "r.toml", fields={"rho": {"abs_error": 3}})
    assert found == {"gas/T": 0.5, "gas/rho": 3, "stars/T": 1e-3}


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("# abs_error = 1", "in the recipe .*, nothing is set"),
        ("abs_eror = 1", "no setting 'abs_eror', only abs_error"),
        ("abs_error = '1'", "must be a real number"),
        ("abs_error = 1\nabs_error = 2", "no valid TOML.*line 2"),
        ("abs_error = 1\nABS_ERROR = 2", "abs_error is set twice"),
        ("[fields]\nT = 0.1", "map each pattern to its settings"),
        ("[fields.T]\nabs_error = -1", "for the field 'T', abs_error must be a positive"),
        ("[fields.t]\nabs_error = 1", "'t' matches nothing"),
        ("[fields.T]\nabs_error = 1", "gas/rho needs an error bound"),
        ("lossless = true\n[fields.T]\nchunks = [4]", r"do not suit gas/T, of shape \(64, 96\)"),
    ],
)
def test_a_faulty_recipe_says_what_is_wrong(recipe, message, group, target, tmp_path):
    (tmp_path / "r.toml").write_text(recipe)
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        gpuzarr.compress_store(group, target, recipe=tmp_path / "r.toml")
    assert not target.exists()


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("pipelines/*.toml")), ids=lambda p: p.name)
def test_each_ready_recipe_suits_any_source_and_all_its_fields(recipe, target):
    group = zarr.create_group({})
    for rule in ["other", *(rule.pattern for rule in read_recipe(recipe).rules)]:
        group.create_array(rule.replace("*", "1"), data=awkward.field(), overwrite=True)
    gpuzarr.compress_store(group, target, recipe=recipe)
    assert gpuzarr.verify_store(target, group).ok
    assert gpuzarr.compress_store(awkward.field(), target, recipe=recipe, overwrite=True).abs_error
