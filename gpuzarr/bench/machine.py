"""The hardware and the versions that a set of figures belongs to."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import subprocess
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from gpuzarr import __version__, text
from gpuzarr.backends.cpu import CpuBackend, usable_cores

_PACKAGES = (
    *("numpy", "zarr", "numcodecs", "distributed", "pysz", "zfpy", "cupy"),
    *("cupy-cuda12x", "cupy-cuda13x", "nvidia-libnvcomp-cu12", "nvidia-libnvcomp-cu13"),
)


@dataclass(frozen=True)
class Machine:
    """A description of the processor, the system and the installed versions."""

    processor: str
    cores: int
    """Those that this process may use."""
    instruction_set: str
    memory_nbytes: int
    system: str
    versions: dict[str, str]

    def __str__(self) -> str:
        cores = f"{self.cores} core{'s' * (self.cores > 1)}"
        return text.facts(
            [
                ("processor", f"{self.processor}, {cores}, {self.instruction_set} kernels"),
                ("system", f"{self.system}, {text.size_text(self.memory_nbytes)} of memory"),
                ("versions", ", ".join(map(" ".join, self.versions.items()))),
            ]
        )


def this_machine() -> Machine:
    """Describe the machine that this process runs on."""
    versions = {"gpuzarr": __version__, "Python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(PackageNotFoundError):
            versions[name] = version(name)
    return Machine(
        processor=_processor() or platform.machine(),
        cores=usable_cores(),
        instruction_set=CpuBackend().instruction_set,
        memory_nbytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        system=f"{platform.system()} {platform.machine()}",
        versions=versions,
    )


def _processor() -> str | None:
    with contextlib.suppress(OSError):
        if platform.system() == "Darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip()
        found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return found[1] if found else None
    return None
