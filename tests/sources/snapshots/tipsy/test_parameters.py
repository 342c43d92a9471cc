import pytest

from gpuzarr.sources.opening import open_source
from tests.support.snapshots import write_tipsy

USUAL = {"bComove": 1, "bPeriodic": 1, "dKpcUnit": 5e4, "dMsolUnit": 1.69991e16}
USUAL |= {"dHubble0": 2.894405, "dOmega0": 0.3, "dLambda": 0.7}


@pytest.fixture
def opened(tmp_path):
    def run(**changes):
        lines = (f"{name} = {v}\n" for name, v in (USUAL | changes).items() if v is not None)
        (tmp_path / "run.param").write_text("".join(lines))
        write_tipsy(tmp_path / "run.00128")
        source = open_source(tmp_path / "run.00128")
        return source.groups["Header"], source.warnings

    return run


@pytest.mark.parametrize(
    "text", ["0.3;", "0.3 // Planck", "0.3! x", ".3,", '"0.3"', "3E-1 (WMAP)", "0.3f", "+0.30 # 1"]
)
def test_a_number_reads_whatever_comment_follows_it(text, opened):
    header, warnings = opened(dOmega0=text, bComove="True", bPeriodic="1;")
    assert (header["Omega0"], header["BoxSize"], warnings) == (0.3, 1, [])
    assert header["HubbleParam"] == pytest.approx(0.7, 1e-4)


@pytest.mark.parametrize("text", ["0,3", "3d-1", "1 - 0.7", "3 e-1", "3/10", "", "nan", "-1"])
@pytest.mark.parametrize(
    ("name", "key"), [("dOmega0", "Omega0"), ("dKpcUnit", "HubbleParam"), ("dxPeriod", "BoxSize")]
)
def test_what_is_no_plain_number_is_named_and_left_out(text, name, key, opened):
    header, [warning] = opened(**{name: text})
    assert key not in header
    assert f"run.param sets {name} to" in warning


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("dOmega0", "Omega0", 1),
        ("dLambda", "OmegaLambda", 0),
        ("dHubble0", "HubbleParam", None),
        ("dMsolUnit", "HubbleParam", None),
        ("bComove", "Redshift", None),
    ],
)
def test_a_missing_value_is_named_and_is_the_codes_default_or_none(name, key, value, opened):
    header, [warning] = opened(**{name: None})
    assert header.get(key) == value
    assert f"does not set {name}" in warning


def test_a_side_of_0_is_not_periodic(opened):
    assert "BoxSize" not in opened(dzPeriod=0)[0]


def test_files_of_other_runs_are_not_used(tmp_path):
    write_tipsy(tmp_path / "run.00128")
    for name in "ab":
        (tmp_path / f"{name}.param").write_text("bPeriodic = 1")
    source = open_source(tmp_path / "run.00128")
    assert "BoxSize" not in source.groups["Header"]
    assert "none of a.param, b.param is of the run" in source.warnings[0]


@pytest.mark.parametrize(("text", "message"), [("", "is empty"), ("dKpcUnit: 1", "has no line")])
def test_a_file_that_sets_nothing_is_named(text, message, tmp_path):
    write_tipsy(tmp_path / "run.00128")
    (tmp_path / "run.param").write_text(text)
    assert f"run.param {message}" in open_source(tmp_path / "run.00128").warnings[0]
