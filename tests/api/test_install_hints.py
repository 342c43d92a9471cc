"""The command in an error installs what is missing, wherever gpuzarr itself came from."""

import re
import shlex
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from gpuzarr.errors import install_hint
from tests.support.toolchain import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def packages_in(hint):
    pip, install, *packages = shlex.split(re.fullmatch("run `(.*)`", hint)[1])
    assert (pip, install) == ("pip", "install")
    return set(map(Requirement, packages))


@pytest.mark.parametrize("extra", ["hdf5", "cuda13", "cluster"])
def test_the_hint_names_the_packages_of_the_extra(extra):
    assert packages_in(install_hint(extra)) == set(map(Requirement, EXTRAS[extra]))


def test_an_extra_that_includes_others_never_asks_an_index_for_gpuzarr():
    names = {package.name for package in packages_in(install_hint("training"))}
    assert names == {"ml_dtypes", "matplotlib", "torch", "transformers"}


def test_a_checkout_that_is_not_installed_points_at_its_own_folder(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", absent)
    assert "`pip install '.[s3]'` in gpuzarr's source folder" in install_hint.__wrapped__("s3")


def test_the_manual_lists_every_extra():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/install.md").read_text(), re.MULTILINE)
    assert {"all", *re.findall(r"`(\w+)`", " ".join(rows))} == set(EXTRAS)
