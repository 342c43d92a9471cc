"""Snapshots' stores and unfinished jobs of version 0.1.0."""

import json

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.errors import UsageError
from tests.support.snapshots import particles, write_catalogue, write_gadget, write_hdf5

# The digests of the source and of the settings that 0.1.0 put into its journals.
DIGESTS = {
    "plain": ("107da4012ccb54a5d3ffd941f65c3330", "d89cff953c2a6839dd604df794c57578"),
    "unknown": ("3bc5fdba46f58c40044592b0bed557e3", "320066e12d50b69643751004309b0583"),
    "time": ("a75ad9e098c5947a50734638c03d955c", "980196347dfccbf19b0c7e8eb625186c"),
    "guessed": ("6785a1d310b812bf2eab481f9e08ebf3", "3cf0eecfe0583e5c898cdb8012e17fd2"),
}


def snapshot(case, folder):
    if case == "guessed":
        extra = dict.fromkeys("AB", (np.ones(30, "f4").tobytes(),))
        return write_gadget(folder / "snap", particles(), extra=extra)[0]
    names = {"plain": [], "unknown": ["Qx"], "time": ["StellarFormationTime"]}[case]
    fields = particles() | {f"PartType4/{name}": np.linspace(0.1, 0.4, 7) for name in names}
    return write_hdf5(folder / "snap", fields)[0]


def resume(case, folder, target):
    """From a job that had written its journal, and no more."""
    path = snapshot(case, folder)
    plan = gpuzarr.compress_store(path, target, preset="cosmology", dry_run=True)
    begun = {"stamps": {}, "measured": [], "extremes": {}, "abs_error": None}
    journal = {"version": 1, "source": DIGESTS[case][0], "settings": DIGESTS[case][1]}
    # As after a failed read, which excuses the new time of the file.
    journal |= {"read_failed": True, "arrays": {array.path: begun for array in plan.arrays}}
    (target / ".gpuzarr-unfinished").mkdir(parents=True)
    (target / ".gpuzarr-unfinished" / "job.json").write_text(json.dumps(journal))
    return gpuzarr.compress_store(path, target, preset="cosmology")


def test_an_unfinished_job_resumes(tmp_path, target):
    report = resume("plain", tmp_path, target)
    assert (report.status, report.warnings) == ("resumed", ())


def test_it_keeps_its_bound_on_an_unknown_field_and_says_so(tmp_path, target):
    report = resume("unknown", tmp_path, target)
    assert report.status == "resumed"
    assert "its preset rounds PartType4/Qx" in report.warnings[0]


@pytest.mark.parametrize(
    ("case", "cause"),
    [("time", "rounded PartType4/StellarFormationTime"), ("guessed", "for SmoothingLength")],
)
def test_one_that_was_wrong_is_refused_with_the_remedy(case, cause, tmp_path, target):
    with pytest.raises(UsageError, match=f"(?s)give overwrite=True.*{cause}"):
        resume(case, tmp_path, target)


@pytest.fixture
def old_store(monkeypatch, target):
    """That version named no axes."""

    def write(path, **settings):
        with monkeypatch.context() as patch:
            patch.setattr("gpuzarr.sources.snapshots.dimensions.added_names", lambda source: {})
            gpuzarr.compress_store(path, target, **settings)

    return write


def test_verify_takes_a_store_and_names_the_times_that_it_rounded(old_store, tmp_path, target):
    path = snapshot("time", tmp_path)
    old_store(path, preset="cosmology", fields={"*Time": {"pointwise_error": 1e-3}})
    verdict = gpuzarr.verify_store(target, path)
    assert verdict.ok
    [warning] = verdict.warnings
    assert warning.startswith("/PartType4/StellarFormationTime holds a time")


def test_verify_takes_a_guessed_label_and_calls_it_a_guess(old_store, tmp_path, target):
    path = snapshot("guessed", tmp_path)
    old_store(path, lossless=True, blocks="POS,VEL,ID,MASS,U,RHO,HSML")
    del zarr.open_group(target / "Header").attrs["BlockLabels"]
    verdict = gpuzarr.verify_store(target, path)
    assert verdict.ok
    assert "SmoothingLength, which is a guess" in verdict.warnings[-1]


def test_verify_says_that_one_file_of_a_catalogue_is_not_all(old_store, tmp_path, target):
    masses = {"Group/GroupMass": np.arange(6.0)}
    first, _ = write_catalogue(tmp_path / "tab", masses, {"Group": "Ngroups"}, 2)
    old_store(first.rename(tmp_path / "alone"), lossless=True)
    [problem] = gpuzarr.verify_store(target, (tmp_path / "alone").rename(first)).problems
    assert "not fully held" in problem
    assert "made from tab.0.hdf5 alone" in problem
