"""Jobs that release 0.1.0 left unfinished are resumed by this version.

Each target in `0.1.0-unfinished` is what that release's own code left when it got SIGKILL, either
after a checkpoint of its range or just before it renamed a draft. Nothing can write them again.
"""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

import gpuzarr
from gpuzarr.errors import UsageError
from gpuzarr.pipelines.writing import lock, tasks
from tests.support.stores import contents, is_data

FOLDER = Path(__file__).with_name("0.1.0-unfinished")
PINS = json.loads(Path(f"{FOLDER}.json").read_text())
JOBS = PINS["jobs"]
JOURNAL = ".gpuzarr-unfinished/job.json"


@pytest.fixture(autouse=True)
def short_watch(monkeypatch):
    """The killed jobs' locks are another machine's, and so are watched for a sign of life."""
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.01)


def restored(name, folder):
    """Copy a job's source and target, and give the source the time that it had."""
    sources = shutil.copytree(FOLDER / "sources", folder / "sources")
    for path in sources.rglob("*"):
        os.utime(path, ns=(PINS["source_time_ns"],) * 2)
    return sources / JOBS[name]["source"], shutil.copytree(FOLDER / name, folder / name)


def hashes(files):
    return {key: hashlib.sha256(content).hexdigest()[:32] for key, content in files.items()}


def objects_in(target):
    """The inode and time of each object, which a rewrite would change."""
    found = {key: (target / key).stat() for key in contents(target) if is_data(key)}
    return {key: (status.st_ino, status.st_mtime_ns) for key, status in found.items()}


def resume(name, source, target):
    """Finish the job, and check that it wrote only the objects that were missing."""
    before = objects_in(target)
    report = gpuzarr.compress_store(source, target, **JOBS[name]["settings"])
    after = objects_in(target)
    assert (report.status, bool(before)) == ("resumed", name.endswith("writing"))
    assert before.items() < after.items()
    assert sum(array.objects_written for array in report.arrays) == len(after) - len(before)
    return report


def test_every_file_is_there_and_as_it_was():
    found = hashes(contents(FOLDER))
    assert {key: found[key] for key in found if ".DS_Store" not in key} == PINS["files"]


@pytest.mark.parametrize("name", [name for name in JOBS if "objects" not in JOBS[name]])
def test_a_resumed_job_gives_the_store_of_a_clean_run(name, tmp_path):
    source, target = restored(name, tmp_path)
    assert not any("0.1.0" in warning for warning in resume(name, source, target).warnings)
    gpuzarr.compress_store(source, tmp_path / "clean", **JOBS[name]["settings"])
    assert contents(target) == contents(tmp_path / "clean")
    assert gpuzarr.verify_store(target, source).problems == ()


def test_a_job_with_masks_that_the_release_did_not_know_ends_as_it_would_have(tmp_path):
    source, target = restored("masked-writing", tmp_path)
    assert "version 0.1.0 began this store" in resume("masked-writing", source, target).warnings[0]
    objects = {key: content for key, content in contents(target).items() if is_data(key)}
    assert hashes(objects) == JOBS["masked-writing"]["objects"]


def test_blocks_that_were_measured_are_not_measured_again(tmp_path, monkeypatch):
    source, target = restored("npy-measuring", tmp_path)
    edges = json.loads((target / JOURNAL).read_text())["arrays"][""]["measured"]
    earlier = [n for pair in zip(edges[::2], edges[1::2], strict=True) for n in range(*pair)]
    measured, measure = [], tasks.measure
    monkeypatch.setattr(tasks, "measure", lambda *a: measured.extend(a[-1]) or measure(*a))
    resume("npy-measuring", source, target)
    assert (len(earlier), sorted(earlier + measured)) == (2, [0, 1, 2, 3])


def test_a_source_with_another_time_is_refused_and_the_target_kept(tmp_path):
    source, target = restored("npy-writing", tmp_path)
    source.touch()
    with pytest.raises(UsageError, match="has changed since"):
        gpuzarr.compress_store(source, target, **JOBS["npy-writing"]["settings"])
    assert contents(target) == contents(FOLDER / "npy-writing")
