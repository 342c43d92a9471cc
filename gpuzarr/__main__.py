"""The program itself: what concerns the whole process, around `cli.main`."""

import gc
import io
import logging
import os
import signal
import sys
from typing import NoReturn


def run_and_exit() -> NoReturn:
    # With Dask loaded, collecting garbage would take a third of a short job.
    gc.set_threshold(100_000)
    # Dask logs each lost connection, even after its cluster has closed. The job names the cause.
    logging.disable(logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may lie outside the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin at start-up
    try:
        from gpuzarr.cli.main import main
    except KeyboardInterrupt:
        print("gpuzarr: interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run_and_exit()
