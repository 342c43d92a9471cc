"""The manual's code and the examples run as they stand, or say why they cannot.

CONTRIBUTING.md has the rules for a block of code.
"""

import itertools
import json
import re
import shutil
import subprocess

import pytest

from tests.manual import reader
from tests.manual.blocks import blocks_of
from tests.manual.outputs import missing_line
from tests.manual.samples import write_samples
from tests.manual.server import serving
from tests.support.toolchain import ROOT

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("*/README.md")),
    *sorted(ROOT.glob("codecs/**/*.md")),
]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
NOTEBOOKS = sorted(ROOT.glob("examples/*.ipynb"))
EXAMPLES = [*sorted(ROOT.glob("examples/*.py")), *NOTEBOOKS]


def name_of(path):
    return str(path.relative_to(ROOT))


def has_code(path):
    return any(block.runs for block in blocks_of(path))


def faults_of(path):
    return [f"line {block.line}: {block.fault()}" for block in blocks_of(path) if block.fault()]


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as environment:
        yield environment


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    return folder


@pytest.fixture
def follow(environment, tmp_path):
    """Runs a page in `tmp_path`, and returns what each block that runs has printed."""

    def follow(path):
        assert not faults_of(path)
        done = subprocess.run(
            ["python", "-m", reader.__name__, path],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout
        running = [block for block in blocks_of(path) if block.runs]
        return dict(zip(running, done.stdout.split(reader.END)[:-1], strict=True))

    return follow


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_block_can_run_or_says_why_not(page):
    assert not faults_of(page)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if has_code(page) and page not in TUTORIALS], ids=name_of
)
def test_page_runs_among_the_samples(page, follow, samples, tmp_path):
    shutil.copytree(samples, tmp_path, symlinks=True, dirs_exist_ok=True)
    follow(page)


@pytest.mark.parametrize("page", list(filter(has_code, TUTORIALS)), ids=name_of)
def test_tutorial_runs_in_an_empty_folder_and_prints_what_it_shows(page, follow):
    printed = follow(page)
    for block, shown in itertools.pairwise(blocks_of(page)):
        if block.runs and shown.language == "text":
            missing = missing_line(shown.code, printed[block])
            assert missing is None, f"line {block.line} printed:\n{printed[block]}"


@pytest.mark.parametrize("example", EXAMPLES, ids=name_of)
def test_example_runs_in_an_empty_folder(example, follow):
    assert follow(example)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=name_of)
def test_notebook_is_stored_without_outputs(notebook):
    cells = json.loads(notebook.read_text())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_their_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors_of(linked), f"{path}#{anchor}"
