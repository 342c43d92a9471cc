"""Results in a notebook."""

from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

import gpuzarr
from gpuzarr import text

NAME = "<img src=x onerror='alert(1)'>&amp;"


def rows_of(result):
    root = ElementTree.fromstring(result._repr_html_())
    assert {node.tag for node in root.iter()} <= {*"div table thead tbody tr th td p".split()}  # noqa: SIM905
    return [[cell.text for cell in row] for row in root.iter("tr")]


def test_results_are_tables_in_which_names_stay_text(tmp_path):
    given, target = {NAME: np.ones(4, "f4"), "b": np.arange(3)}, tmp_path / "<b>.zarr"
    report = gpuzarr.compress_store(given, target, abs_error=0.5)
    for result in (report, gpuzarr.verify_store(target, given), gpuzarr.describe_store(target)):
        rows = rows_of(result)
        assert rows[0][0] == "array"
        assert {row[0] for row in rows[1:3]} == {NAME, "b"}
        assert result._repr_mimebundle_()["text/plain"] == str(result)
        assert "<table" not in str(result)
    assert ["status", "written in 2 objects"] in rows_of(report)


def test_text_between_tables_is_escaped_too():
    @dataclass
    class Result(text.Tabular):
        def __str__(self):
            facts = text.facts([("note", "\x1b[2J")])
            return f"{NAME}\n\n{text.table(['a', 'b'], [['1', '-']])}\n{facts}"

    assert rows_of(Result()) == [["a"], ["1"], ["note", "\\x1b[2J"]]
    assert ElementTree.fromstring(Result()._repr_html_()).find("p").text == NAME
