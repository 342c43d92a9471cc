"""Measures the collectives: python -m tests.benchmarks.collectives PART

link [FIELD.npy]  beside MPI_Allreduce, between two network namespaces, at four speeds. Needs root
straggler         round times with one of three ranks delayed at random
losses            the largest error with 5% of the pieces lost, with and without the rotation
"""

import contextlib
import os
import statistics
import subprocess
import sys
import time

import numpy as np

from gpuzarr.bench import fields
from gpuzarr.cluster import DeadlineReducer, Profiler, allreduce
from tests.cluster.collectives.test_allreduce import MPI_ON_LOOPBACK, MPIEXEC
from tests.cluster.collectives.test_deadline import errors_with_losses
from tests.cluster.test_faults import Network

RANK = [sys.executable, "-m", "mpi4py", "-m", "tests.benchmarks.collectives"]
NBYTES = 64 << 20
SHAPING = "tc qdisc replace dev net root tbf burst 256kb latency 20ms"


def link(*file):
    """The launcher's channel is inherited, so only the ranks' own traffic takes the link."""
    over_tcp = {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "net"}
    over_tcp |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "net", "OPENBLAS_NUM_THREADS": "1"}
    with contextlib.ExitStack() as stack:
        network = Network(stack, 3)
        ranks = [["-n", "1", *network.on(host, *RANK, "link_rank", *file)] for host in (1, 2)]
        for gigabits in (1, 2.5, 5, 10):
            for host in (1, 2):
                shaping = f"{SHAPING} rate {gigabits}gbit"
                subprocess.run(network.on(host, *shaping.split()), check=True)
            print(f"{gigabits} Gbit/s:", flush=True)
            subprocess.run(
                [*MPIEXEC, *ranks[0], ":", *ranks[1]], env=os.environ | over_tcp, check=True
            )


def link_rank(file=None):
    """The field is repeated along its first axis, and each rank has it at another offset."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    field = np.load(file) if file else fields.rough((128, 128, 128))
    repeats = -(-NBYTES // field.nbytes)
    values = np.concatenate([field] * repeats)[: NBYTES // field[0].nbytes]
    values = np.roll(values, len(field) // 3 * world.rank, axis=0)
    bound, plain, profiler = 1e-3 * float(np.ptp(field)), np.empty_like(values), Profiler()
    total = np.empty_like(values)
    calls = [
        lambda: world.Allreduce(values, plain),
        lambda: allreduce(values, world, abs_error=bound, out=total, profiler=profiler),
    ]
    seconds = [[], []]
    for _ in range(8):
        for call, own in zip(calls, seconds, strict=True):
            world.Barrier()
            start = time.perf_counter()
            call()
            own.append(world.allreduce(time.perf_counter() - start, MPI.MAX))
    if world.rank == 0:
        theirs, ours = (statistics.median(own[1:]) for own in seconds)
        rows = {row.stage: row for row in profiler.profile().stages}
        ratio, error = 8 * values.nbytes / rows["send"].nbytes, np.abs(total - plain).max()
        print(
            f"  MPI_Allreduce {1e3 * theirs:.0f} ms, ours {1e3 * ours:.0f}: {theirs / ours:.2f} x"
        )
        print(f"  sent 1/{ratio:.1f} of {values.nbytes} bytes; error {error / bound:.3f} abs_error")
        print(" ", ", ".join(f"{stage} {row.share:.0%}" for stage, row in rows.items()))


def straggler():
    subprocess.run([*MPIEXEC, "-n", "3", *RANK, "straggler_rank"], env=MPI_ON_LOOPBACK, check=True)


def straggler_rank(rounds=600, work_seconds=0.02, delay_seconds=0.15, chance=0.03):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    gradient = np.random.default_rng(world.rank).normal(size=1 << 17).astype("f4")
    delays = delay_seconds * (np.random.default_rng(0).random(rounds) < chance) * (world.rank == 2)
    with DeadlineReducer(world) as reducer:
        calls = {
            "reliable": lambda: (allreduce(gradient, world, abs_error=0.1), 1),
            "deadline": lambda: reducer.reduce(gradient),
        }
        for name, call in calls.items():
            call()
            world.Barrier()
            seconds, shares = [], []
            for delay in delays:
                time.sleep(work_seconds + delay)
                start = time.perf_counter()
                shares.append(call()[1])
                seconds.append(time.perf_counter() - start)
            if gathered := world.gather((seconds, shares)):
                seconds, shares = np.concatenate(gathered[:2], axis=1)
                median, tail = 1e3 * np.quantile(seconds, [0.5, 0.99])
                print(
                    f"{name}: median {median:.1f} ms, 99% {tail:.1f} ms, share {shares.mean():.3f}"
                )


def losses():
    print("largest error, by whether it rotates:", errors_with_losses())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (link, link_rank, straggler, straggler_rank, losses)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
