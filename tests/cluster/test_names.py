"""A public name is kept for good, so none may appear by accident."""

import re
import subprocess
import sys

from gpuzarr import cluster


def test_the_package_lists_its_public_names_alone():
    assert dir(cluster) == sorted(cluster.__all__)
    assert not hasattr(cluster, "TYPE_CHECKING")


WITHOUT_EXTRAS = """
import sys
extras = "torch mpi4py cupy h5py s3fs matplotlib bokeh ml_dtypes fastcrc cryptography dask_cuda"
sys.modules.update(dict.fromkeys(extras.split()))
from gpuzarr import *
from gpuzarr.cosmology import *
from gpuzarr.cluster import *
try:
    GradientCompression()
except GPUZarrError as error:
    print(error)
"""


def test_every_public_name_imports_without_the_extras_which_are_asked_for_on_use():
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert re.search("needs torch: run `pip install .*'torch>=", done.stdout), done.stderr
