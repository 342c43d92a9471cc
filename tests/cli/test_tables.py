import re
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import zarr

from gpuzarr.cli.main import main
from gpuzarr.text import ratio_text
from tests.support import awkward

NAME = "PartType0/NeutralHydrogenAbundance"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def printed_by(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    group = zarr.create_group("in")
    for name in (NAME, "T"):
        group.create_array(name, data=awkward.field())
    group.create_array(
        "time", data=np.zeros(9), attributes={"units": "days since 1920-01-01 00:00"}
    )
    printed_by("compress in out --pointwise-error 1e-3")
    return printed_by


def test_tables_fit_a_terminal_and_are_whole_in_a_pipe(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for line, head in {
        "compress in out --pointwise-error 1e-3": "shards",
        "verify out --against in": "objects",
        "info out": "shards",
        "estimate in": "1e-01",
    }.items():
        piped = run(line)
        assert max(map(len, piped.splitlines())) > 80
        assert "wider window" not in piped
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            shown = run(line)
        assert max(map(len, shown.splitlines())) <= 80
        assert NAME in shown
        assert head in shown.partition("wider window")[2].splitlines()[0]


def test_tables_show_nothing_that_misleads(run):
    assert "without the metadata" in run("compress in out --pointwise-error 1e-3")
    assert "days since 1920-01-01..." in run("info out")
    assert "shards" not in run("info in")
    for target in ("plain", "plain.h5"):
        assert "exact" not in run(f"decompress out {target}")
    del zarr.open_group("in")["T"]
    verdict = run("verify out --against in")
    assert verdict.count("  not compared\n") == 1
    assert "every value" not in verdict


def test_a_plot_counts_in_whole_indices_and_marks_the_bound(run):
    np.save("long.npy", np.sin(np.arange(300_000, dtype="f4")))
    run("compress long.npy long --abs-error 0.125")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run("verify long --against long.npy --plot p.svg")
    drawn = Path("p.svg").read_text()
    assert ">index along axis 0<" in drawn
    assert re.search(r">1[45]\d{4}<", drawn)
    assert drawn.count("stroke: #dc143c") == 4  # crimson, beside the errors and their histogram


def test_a_large_ratio_has_no_exponent():
    assert [ratio_text(r) for r in (None, 2.345678, 999.7, 6553.6)] == ["-", "2.35", "1000", "6554"]
