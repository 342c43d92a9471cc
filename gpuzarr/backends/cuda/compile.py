"""Builds the kernels with NVRTC, which needs no GPU or driver.

CuPy's own compiler is of no use here: it appends -ftz=true, which loses denormals, and its cache
ignores included files.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpuzarr.backends.cuda.node import node_folder, node_lock
from gpuzarr.backends.cuda.notice import SlowBuildNotice
from gpuzarr.errors import DeviceError, cuda_install_hint
from gpuzarr.format.native import source_folder

OPTIONS = ("--std=c++17", "--ftz=false", "--fmad=false")
_notice = SlowBuildNotice(seconds=2)


class Build(NamedTuple):
    cubin: bytes
    ptx: str
    log: str


def compile_kernels(module: str, arch: str, *extra_options: str) -> Build:
    """Compile a module, such as "encoder-F32" or "dense-F32", for an `arch` such as "sm_90"."""
    stem, _, element = module.partition("-")
    folder = Path(source_folder()) / "cuda"
    options = [
        *OPTIONS,
        f"-arch={arch}",
        f"-I{folder}",
        f"-DGPUZARR_ELEMENT={element}",
        *extra_options,
    ]
    source = (folder / f"{stem}.cu").read_bytes()
    [program] = _nvrtc("CreateProgram", source, f"{stem}.cu".encode(), 0, [], [])
    try:
        try:
            _nvrtc("CompileProgram", program, len(options), [os.fsencode(o) for o in options])
        except DeviceError as error:
            log = _text(_output(program, "ProgramLog"))
            raise DeviceError(f"the kernels do not build for {arch} ({error}): {log}") from error
        ptx, log = _text(_output(program, "PTX")), _text(_output(program, "ProgramLog"))
        return Build(_output(program, "CUBIN"), ptx, log)
    finally:
        _nvrtc("DestroyProgram", program)


def _nvrtc(function: str, *arguments: Any) -> list[Any]:
    try:
        from cuda.bindings import nvrtc

        status, *results = getattr(nvrtc, f"nvrtc{function}")(*arguments)
    except (ImportError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[0]
        raise DeviceError(f"CUDA needs NVRTC ({reason}): {cuda_install_hint()}") from error
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise DeviceError(status.name)
    return list(results)


def _output(program: Any, name: str) -> bytes:
    [size] = _nvrtc(f"Get{name}Size", program)
    output = bytearray(size)
    _nvrtc(f"Get{name}", program, output)
    return bytes(output)


def _text(output: bytes) -> str:
    return output.rstrip(b"\0").decode(errors="replace")


def cached_cubin(module: str, arch: str) -> bytes:
    """Return a module's machine code, from the cache on disk or else by compiling it.

    Threads and processes on one machine that ask together share one build. The cache may be
    damaged, read-only, or shared with other machines.
    """
    name = f"{module}-{arch}-{_fingerprint()}.cubin"
    if cubin := _find(name):
        return cubin
    with node_lock(name):
        if cubin := _find(name):
            return cubin
        with _notice:
            cubin = compile_kernels(module, arch).cubin
        for folder in _folders():
            with contextlib.suppress(OSError):
                _store(folder / name, cubin)
                break
        return cubin


def _folders() -> Iterator[Path]:
    """Yield the cache's folder, and then the one to use if that cannot be written."""
    with contextlib.suppress(RuntimeError):  # there is no home folder
        yield _cache_folder()
    if folder := node_folder():
        yield folder


def _find(name: str) -> bytes | None:
    for folder in _folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                return stored[32:]
    return None


def _store(path: Path, cubin: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(hashlib.sha256(cubin).digest() + cubin)
        draft.replace(path)


def _cache_folder() -> Path:
    if chosen := os.environ.get("GPUZARR_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuzarr"


def _fingerprint() -> str:
    """Return a hash of every CUDA source, the options and the compiler's version."""
    digest = hashlib.sha256(repr((OPTIONS, _nvrtc("Version"))).encode())
    root = Path(source_folder())
    for path in [*sorted(root.glob("common/*")), *sorted(root.glob("cuda/*"))]:
        digest.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
    return digest.hexdigest()[:32]
