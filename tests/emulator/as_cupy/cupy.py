"""With this folder on its PYTHONPATH, a process takes the emulator for CuPy.

It has the GPUs that CUDA_VISIBLE_DEVICES names. GPUZARR_TEST_FAULTY_GPU names a broken one.
"""

import os
import sys

from gpuzarr.backends.cuda import modules
from tests.emulator import cupy as emulated
from tests.emulator.library import stand_in_cubin

visible = list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))
emulated.machine.gpus = len(visible)
emulated.cuda.runtime.getDeviceProperties = lambda index: {
    "name": f"emulated {visible[index]}".encode(),
    "major": 9,
    "minor": 0,
}
is_faulty = visible[:1] == [os.environ.get("GPUZARR_TEST_FAULTY_GPU")]
modules.cached_cubin = lambda module, arch: stand_in_cubin(
    module.replace("F32", "I32") if is_faulty else module, arch
)
sys.modules[__name__] = emulated
