"""Builds the kernels with NVRTC, which needs no GPU or driver.

CuPy's own compiler is of no use here: it appends -ftz=true, which loses denormals, and its cache
ignores included files.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any, TextIO

from gpuzarr.backends.cuda.gpu import INSTALL_HINT
from gpuzarr.backends.native import source_folder
from gpuzarr.errors import DeviceError


def _cuda_core() -> Any:
    try:
        import cuda.core
    except ImportError as error:
        raise DeviceError(f"CUDA needs the package cuda-core ({error}): {INSTALL_HINT}") from error
    return cuda.core


def compile_kernels(
    element: str, arch: str, target: str = "cubin", log: TextIO | None = None
) -> bytes:
    """Compile for one element type, such as "F32", and one architecture, such as "sm_90"."""
    core = _cuda_core()
    folder = Path(source_folder()) / "cuda"
    options = core.ProgramOptions(
        name="kernels.cu",
        arch=arch,
        std="c++17",
        ftz=False,
        fma=False,
        include_path=str(folder),
        define_macro=("GPUZARR_ELEMENT", element),
        ptxas_options="-v" if log else None,
        no_cache=True if log else None,  # a cached build has no report
    )
    try:
        program = core.Program((folder / "kernels.cu").read_text(), "c++", options)
        return bytes(program.compile(target, logs=log).code)
    except Exception as error:
        raise DeviceError(
            f"NVRTC cannot build the kernels for {arch} ({error}): {INSTALL_HINT}"
        ) from error


def cached_cubin(element: str, arch: str) -> bytes:
    """As `compile_kernels`, through a cache on disk. One that is damaged or read-only is no error."""
    path = None
    with contextlib.suppress(OSError, RuntimeError):  # RuntimeError: there is no home folder
        path = _cache_folder() / f"{element}-{arch}-{_fingerprint()}.cubin"
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    cubin = compile_kernels(element, arch)
    if path is not None:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(hashlib.sha256(cubin).digest() + cubin)
            Path(draft.name).replace(path)
    return cubin


def _cache_folder() -> Path:
    if chosen := os.environ.get("GPUZARR_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuzarr"


def _fingerprint() -> str:
    """Covers every source, this file's options and the compiler's version."""
    _cuda_core()
    from cuda.bindings import nvrtc

    digest = hashlib.sha256(repr(nvrtc.nvrtcVersion()[1:]).encode())
    root = Path(source_folder())
    for path in [*sorted(root.glob("common/*")), *sorted(root.glob("cuda/*")), Path(__file__)]:
        digest.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
    return digest.hexdigest()[:32]
