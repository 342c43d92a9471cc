"""Messages name arguments in Python, and flags on the command line."""

import argparse
import ast
import copy
import inspect
import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.cuda.gpu import NoGpuError
from gpuzarr.cli.main import _parser, main
from gpuzarr.cli.parser import Parser, shown_flags
from gpuzarr.errors import GPUZarrError, JobError, TargetHeldError, UsageError
from gpuzarr.messages import Message, Remedy, Setting, reworded
from gpuzarr.pipelines.writing.target import OtherContentError
from tests.support.stores import loopback_client


@pytest.fixture(scope="module")
def spell():
    return _parser().parse_args(["doctor"]).spell


@pytest.fixture(scope="module")
def nodes():
    """Every node of the package's source, with its file, outside the command line."""
    root = Path(gpuzarr.__file__).parent
    paths = [path for path in root.rglob("*.py") if path.parent.name != "cli"]
    texts = {path.relative_to(root): path.read_text() for path in paths}
    wanted = {p: t for p, t in texts.items() if re.search(r"gpuzarr\.messages|ask (for|to)", t)}
    return [(path, node) for path, text in wanted.items() for node in ast.walk(ast.parse(text))]


@pytest.mark.parametrize(
    ("setting", "in_python", "as_flag"),
    [
        (Setting("abs_error"), "abs_error", "--abs-error"),
        (Setting("abs_error", ...), "abs_error", "--abs-error E"),
        (Setting("overwrite", True), "overwrite=True", "--overwrite"),
        (Setting("device", "cpu"), "device='cpu'", "--device cpu"),
        (Setting("keep", -1e20), "keep=-1e+20", "--keep -1e+20"),
        (Setting("source", ...), "source", "--against SOURCE"),
        (Setting("file_format"), "file_format", "--format"),
        (Setting("exact_size", True), "exact_size=True", "exact_size=True"),
    ],
)
def test_a_setting_is_an_argument_or_a_flag(setting, in_python, as_flag, spell):
    error = UsageError("no {good}", Remedy("give {}", setting))
    assert str(error) == f"no {{good}}: give {in_python}"
    assert reworded(error.text, spell) == f"no {{good}}: give {as_flag}"


def test_every_setting_that_is_named_is_both_an_argument_and_a_flag(nodes, spell):
    functions = gpuzarr.compress_store, gpuzarr.verify_store, gpuzarr.decompress_store
    arguments = {name for f in functions for name in inspect.signature(f).parameters}
    names = {
        node.args[0].value
        for _, node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("Setting", "must_be")
        if isinstance(node.args[0], ast.Constant)
    }
    assert {"overwrite", "device", "source"} <= names <= arguments
    assert [name for name in names if not spell(Setting(name)).startswith("--")] == []


def test_no_message_says_to_ask_for_a_setting_without_naming_it(nodes):
    docstrings = {id(node.value) for _, node in nodes if isinstance(node, ast.Expr)}
    assert not [
        (path, node.value)
        for path, node in nodes
        if isinstance(node, ast.Constant) and id(node) not in docstrings
        if re.search(r"\bask (for|to)\b", str(node.value))
    ]


@pytest.mark.parametrize(
    "error",
    [
        GPUZarrError("text"),
        JobError(Message("{} is {}", Setting("mode"), "{0}"), Remedy("{}", Setting("keep", ...))),
        OtherContentError("it holds a store"),
        NoGpuError("no GPU", "buy one"),
        TargetHeldError("out.zarr"),
    ],
)
def test_an_error_is_pickled_with_its_remedy_and_notes(error, spell):
    error = copy.copy(error)
    error.add_note("that was in worker 3")
    twin = pickle.loads(pickle.dumps(error))
    assert (type(twin), str(twin), twin.remedy) == (type(error), str(error), error.remedy)
    assert twin.__notes__ == ["that was in worker 3"]
    assert reworded(twin.text, spell) == reworded(error.text, spell)
    assert ("--" in reworded(twin.text, spell)) == (error.remedy is not None)


def test_a_workers_remedy_reaches_the_command_line_as_a_flag(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    np.save(source := tmp_path / "in.npy", np.ones(8))
    with loopback_client(processes=False) as client:
        flags = ["--abs-error=1", "--device=cuda", "--scheduler", client.scheduler.address]
        assert main(["compress", str(source), str(tmp_path / "out"), *flags]) == 1
    assert re.search("cannot use a GPU .* or give --device cpu", capsys.readouterr().err)


def test_an_error_needs_no_remedy():
    error = GPUZarrError("text")
    assert (str(error), error.args, error.remedy) == ("text", ("text",), None)


def test_a_path_that_reads_like_a_remedy_is_left_alone(capsys, tmp_path):
    path = tmp_path / "{} ask for lossless=True"
    path.write_text("1,2,3")
    assert main(["info", str(path)]) == 1
    assert re.search(f"{re.escape(path.name)} is .* --shape and --dtype", capsys.readouterr().err)
    with pytest.raises(JobError, match="give its shape and dtype"):
        gpuzarr.compress_store(path, tmp_path / "out", lossless=True)


def test_a_field_is_told_of_its_own_keys_and_not_of_flags(capsys):
    assert main(["compress", "in.npy", "out", "--field", "T:abs=0"]) == 2
    assert re.search("'T', abs_error must .* give lossless instead", capsys.readouterr().err)


def test_a_warning_names_an_argument_or_a_flag(capsys, tmp_path):
    np.save(source := tmp_path / "in.npy", np.array([1, 2, 3, -1e20]))
    report = gpuzarr.compress_store(source, tmp_path / "a", range_error=0.1)
    warnings = report.to_dict()["warnings"]
    assert {type(warning) for warning in warnings} == {str}
    assert "run again with keep=-1e+20" in " ".join(warnings)
    assert main(["compress", str(source), str(tmp_path / "b"), "--range-error=.1", "--json"]) == 0
    assert "with --keep -1e+20" in " ".join(json.loads(capsys.readouterr().out)["warnings"])


def test_argparse_still_lists_the_flags_of_groups():
    parser = Parser(add_help=False)
    parser.add_argument_group("one").add_mutually_exclusive_group().add_argument("--shown")
    parser.add_argument("--hidden", help=argparse.SUPPRESS)
    assert list(shown_flags(parser)) == ["--shown"]


def test_argparse_still_takes_any_negative_number_for_a_value():
    assert hasattr(argparse.ArgumentParser(), "_negative_number_matcher")
    parser = Parser()
    parser.add_argument("--keep", type=float, nargs="+")
    assert parser.parse_args(["--keep", "-1e20", "-.5", "-inf"]).keep == [-1e20, -0.5, -np.inf]
