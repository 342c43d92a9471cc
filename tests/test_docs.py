"""The examples, and the Python and the commands in the manual, run as they stand."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import xarray

from gpuzarr.cli.main import main
from gpuzarr.cosmology import write_zeldovich_snapshot
from tests.support.awkward import field
from tests.support.toolchain import ROOT

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("*/README.md")),
    *sorted(ROOT.glob("codecs/**/*.md")),
]


def code_of(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return "\n".join(blocks)


def python_of(page):
    return code_of(page, "python")


def commands_of(page):
    """Other tests run those that install, submit a job, or measure for minutes."""
    lines = [shlex.split(line, comments=True) for line in code_of(page, "sh").splitlines()]
    return [line for line in lines if line[:1] in (["gpuzarr"], ["python"]) and line[1] != "bench"]


def name_of(path):
    return str(path.relative_to(ROOT))


@pytest.mark.parametrize(
    "path", [*sorted(ROOT.glob("examples/*.py")), *filter(python_of, PAGES)], ids=name_of
)
def test_code_runs(path, tmp_path):
    program = path.read_text() if path.suffix == ".py" else python_of(path)
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", list(filter(commands_of, PAGES)), ids=name_of)
def test_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values, axes = field((4, 30, 40)), ("time", "lat", "lon")
    xarray.Dataset({"TS": (axes, values), "PRECT": (axes, np.abs(values))}).to_netcdf("run.nc")
    write_zeldovich_snapshot("snapdir_099", 16, files=2)
    (tmp_path / "pipelines").symlink_to(ROOT / "pipelines")
    for program, *arguments in commands_of(page):
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
        else:
            assert main(arguments) == 0, arguments


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_their_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors_of(linked), f"{path}#{anchor}"
