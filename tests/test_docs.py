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
from tests.manual.blocks import blocks_in, blocks_of
from tests.manual.offline import remote_host
from tests.manual.outputs import missing_line
from tests.manual.server import serving
from tests.support.toolchain import ROOT, need_programs

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("*/README.md")),
    *sorted(ROOT.glob("codecs/**/*.md")),
]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
NOTEBOOKS = sorted(ROOT.glob("examples/*.ipynb"))
EXAMPLES = [*sorted(ROOT.glob("examples/*.py")), *NOTEBOOKS]
# A command of HDF5's or NetCDF's own, which pip does not install.
FOREIGN_PROGRAM = re.compile(r"^(?:h5|nc)[a-z]+(?= -)", re.MULTILINE)


def name_of(path):
    return str(path.relative_to(ROOT))


def has_code(path):
    return any(block.runs for block in blocks_of(path))


def faults_of(path):
    return [f"line {block.line}: {fault}" for block in blocks_of(path) if (fault := block.fault())]


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as environment:
        yield environment


@pytest.fixture(scope="session")
def samples(environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    subprocess.run(
        ["python", "-m", "tests.manual.samples"], cwd=folder, env=environment, check=True
    )
    return folder


@pytest.fixture
def follow(environment, tmp_path):
    """Runs a page in `tmp_path`, and returns what each block that runs has printed."""

    def follow(path):
        assert not faults_of(path)
        running = [block for block in blocks_of(path) if block.runs]
        need_programs(*FOREIGN_PROGRAM.findall("".join(block.code for block in running)))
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


def test_the_tutorials_job_script_is_the_one_that_is_tested():
    def commands(script):
        return [line for line in script.splitlines() if re.match(r"#!|#SBATCH|[^#]", line)]

    shown = re.search(r"<<'END'\n(.*?)END", (ROOT / "docs/tutorials/cluster.md").read_text(), re.S)
    assert commands(shown[1]) == commands((ROOT / "cluster/slurm-gpu.sbatch").read_text())


@pytest.mark.parametrize("example", EXAMPLES, ids=name_of)
def test_example_runs_in_an_empty_folder(example, follow):
    assert follow(example)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=name_of)
def test_notebook_is_stored_without_outputs(notebook):
    cells = json.loads(notebook.read_text())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("sh", "gpuzarr info absent.zarr | cat\ntrue"),
        ("sh", "python -c 'raise SystemExit(3)'"),
        ("sh", "absent-program"),
        ("python", "assert kept == 2"),
    ],
)
def test_a_block_that_fails_fails_its_page(language, code, follow, tmp_path):
    sound = "```python\nkept = 1\n```\n```sh\nkept=2\n```\n```sh\necho $kept | cat\n```\n"
    (page := tmp_path / "page.md").write_text(sound)
    assert list(follow(page).values()) == ["", "", "2\n"]
    page.write_text(f"{sound}```{language}\n{code}\n```\n")
    with pytest.raises(AssertionError, match=r"page\.md(:|., line )1[01]"):
        follow(page)


@pytest.mark.parametrize(
    ("language", "code", "fault"),
    [
        ("sh", "# Not run by the tests: it needs Slurm.\nsbatch job", None),
        ("c", "// Not run by the tests: it is a fragment.\nf();", None),
        ("sh", "# Not run by the tests\nsbatch job", "whole sentence"),
        ("sh", "ls\n# Not run by the tests: it needs Slurm.", "whole sentence"),
        ("console", "gpuzarr doctor", "make it"),
        ("", "ls", "make it"),
        ("text", "gpuzarr compress a b", "belongs in an sh block"),
        ("toml", "a = ", "not toml"),
        ("sh", "gpuzarr info gs://bucket/run.zarr", "would reach bucket"),
        ("sh", "gpuzarr info http://127.0.0.1:80/run.zarr file:///run.zarr", None),
    ],
)
def test_the_rules_for_a_block(language, code, fault):
    [block] = blocks_in(f"```{language}\n{code}\n```\n")
    assert fault in block.fault() if fault else block.fault() is None


def test_only_this_machine_counts_as_local():
    """These are the arguments of audit events. No socket is made."""
    assert remote_host("socket.getaddrinfo", ("host.invalid", 80)) == "host.invalid"
    assert remote_host("socket.connect", (None, ("192.0.2.1", 80))) == "192.0.2.1"
    for address in [("127.0.0.1", 80), ("::1", 80, 0, 0), ("localhost", 80), "/a/unix/socket"]:
        assert remote_host("socket.connect", (None, address)) is None


@pytest.mark.parametrize(
    ("shown", "agrees"),
    [
        ("ratio 7.7\n...\ntook 9 s, ...", True),
        ("ratio 8.7", False),
        ("size 7.66", False),
        ("ratio", False),
        ("took ...\nratio 7.66", False),
    ],
)
def test_shown_output_must_have_the_words_and_nearly_the_figures(shown, agrees):
    assert (missing_line(shown, "ratio    7.66\nother\ntook 0.1 s, in all\n") is None) == agrees


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_their_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors_of(linked), f"{path}#{anchor}"
