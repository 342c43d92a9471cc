"""A program that forks the workers of a local cluster, and replaces any that die.

Dask's own nanny would import the user's script again in each worker, and outlive a killed job.
This imports the modules in its arguments once, while the job's process starts the scheduler. It
then reads "ADDRESS COUNT [GPU...]" from standard input, and ends, with its workers, when that does.
"""

from __future__ import annotations

import asyncio
import gc
import os
import select
import signal
import sys
import threading
import traceback
from importlib import import_module
from typing import NoReturn

_POLL_SECONDS = 0.1


def main(modules: list[str]) -> NoReturn:
    """Import the modules, fork the workers, and replace them until standard input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the job to answer
    gc.disable()
    for module in ("distributed", *modules):
        import_module(module)
    gc.freeze()  # so that the workers go on sharing these pages
    gc.enable()
    order = sys.stdin.readline().split()
    if not order:
        os._exit(0)
    address, count, gpus = order[0], int(order[1]), order[2:]
    watched_end, held_end = os.pipe()
    places: dict[int, int] = {}  # of the running workers, by process
    failed = 0
    while failed < 3 * count:
        for place in {*range(count)} - {*places.values()}:
            if (process := os.fork()) == 0:
                os.close(held_end)
                if gpus:
                    os.environ["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)]
                _work(address, watched_end)
            places[process] = place
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            os._exit(0)
        while places and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            del places[ended[0]]
            failed += os.waitstatus_to_exitcode(ended[1]) > 0  # one that was killed is no failure
    os._exit(1)


def _work(address: str, watched_end: int) -> NoReturn:
    def end_with_supervisor() -> None:
        os.read(watched_end, 1)
        os._exit(0)

    try:
        threading.Thread(target=end_with_supervisor, daemon=True).start()
        asyncio.run(_serve(address))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


async def _serve(address: str) -> None:
    from distributed import Worker

    # Tasks bound their own memory, so there is no limit at which the worker could pause for good.
    options = {"nthreads": 1, "memory_limit": 0, "dashboard_address": "127.0.0.1:0"}
    async with Worker(address, host="127.0.0.1", **options) as worker:  # type: ignore[arg-type]
        await worker.finished()


if __name__ == "__main__":
    main(sys.argv[1:])
