"""A fork server, which starts `python`, `gpuzarr` and `dask` with their libraries imported.

Scripts of those names stand first on the PATH. Each sends its process ID to the server and waits.
The server forks a process that takes the script's arguments, environment, folder and standard
streams from /proc, and it reports that process's exit status to the script.
"""

import atexit
import contextlib
import gc
import importlib
import io
import os
import pkgutil
import re
import runpy
import select
import signal
import subprocess
import sys
from pathlib import Path

import gpuzarr
from tests.manual.offline import forbid_network

_LIBRARIES = """
    dask.array distributed h5py hdf5plugin matplotlib.pyplot ml_dtypes netCDF4 scipy.spatial xarray
    tests.manual.blocks
"""
# These need a GPU or PyTorch, or act when they are imported, which a page must do for itself.
_NOT_PRELOADED = re.compile(r"gpuzarr\.(__main__|hdf5|bench\..*|.*collectives.*|.*cuda.*)")
_STAND_IN = """#!/bin/bash
mkfifo "{folder}/$$"
exec 3<>"{folder}/$$"
rm "{folder}/$$"
echo $$ >"{folder}/requests"
read -r status <&3
exit "$status"
"""


@contextlib.contextmanager
def serving(folder):
    """Yields the environment in which the server runs `python`, `gpuzarr` and `dask`."""
    for name in ("python", "gpuzarr", "dask"):
        (folder / name).write_text(_STAND_IN.format(folder=folder))
        (folder / name).chmod(0o755)
    os.mkfifo(folder / "requests")
    path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", __name__, folder],
        cwd=Path(__file__).parents[2],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as server:
        assert server.stdout.readline(), "the fork server did not start"
        yield environment


def _end_with_the_tests():
    """Kills the server and all that it started when its input closes, even if pytest is killed."""
    if os.fork() == 0:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)


def _preload():
    gc.disable()
    own = [module.name for module in pkgutil.walk_packages(gpuzarr.__path__, "gpuzarr.")]
    for name in _LIBRARIES.split() + [name for name in own if not _NOT_PRELOADED.fullmatch(name)]:
        importlib.import_module(name)
    sys.modules["xarray"].backends.list_engines()  # which searches every installed package
    figure = sys.modules["matplotlib.figure"].Figure(figsize=(1, 1))
    figure.text(0, 0, "$10^1$")  # the first text loads the fonts and builds a parser
    figure.savefig(io.BytesIO())
    gc.freeze()
    gc.enable()


def _await_request(folder):
    """Returns the ID of a waiting script, in a new process for each."""
    requests = os.open(folder / "requests", os.O_RDWR)  # so that it never ends
    running = {}
    print("ready", flush=True)
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready != requests:
                _report(*running.pop(ready))
                os.close(ready)
                continue
            for caller in os.read(requests, 1 << 16).decode().split():
                ended, alive = os.pipe()  # it closes when the new process ends
                if (program := os.fork()) == 0:
                    return caller
                os.close(alive)
                running[ended] = program, caller


def _report(program, caller):
    status = os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])
    with contextlib.suppress(FileNotFoundError):  # the script was killed
        Path(f"/proc/{caller}/fd/3").write_text(f"{status % 256}\n")


def _take_place_of(caller):
    """Returns the caller's command line."""
    process = Path(f"/proc/{caller}")

    def words(name):
        return os.fsdecode((process / name).read_bytes()).split("\0")[:-1]

    os.chdir(process / "cwd")
    os.environ.clear()
    os.environ.update(entry.split("=", 1) for entry in words("environ"))
    for number, flags in enumerate([os.O_RDONLY, *2 * [os.O_WRONLY | os.O_APPEND]]):
        os.dup2(os.open(process / "fd" / str(number), flags), number)
    sys.stdout.reconfigure(line_buffering=True)
    return words("cmdline")[1:]


def _run(program, *arguments):
    name = Path(program).name
    match arguments if name == "python" else ("-m", name, *arguments):
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case [script, *rest]:
            sys.argv = [script, *rest]
            runpy.run_path(script, run_name="__main__")


def _run_and_exit(command):
    """After a success, skips the freeing of every module, which would copy the server's memory."""

    @atexit.register
    def leave():
        if succeeded:
            sys.__stdout__.flush()
            os._exit(0)

    succeeded = False
    forbid_network()
    try:
        _run(*command)
    except SystemExit as stop:
        if stop.code:
            raise
    succeeded = True


if __name__ == "__main__":
    _end_with_the_tests()
    _preload()
    _run_and_exit(_take_place_of(_await_request(Path(sys.argv[1]))))
