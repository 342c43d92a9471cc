import gc
import json
import math
import os
import subprocess
import sys
import threading
import weakref
from collections import Counter
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from gpuzarr.cluster import Profiler, allreduce
from gpuzarr.cluster.collectives.exact import exact_sums
from tests.cluster.collectives.checks import assert_sum, awkward_sums, term
from tests.cluster.collectives.threads import on_ranks
from tests.cluster.processes import LOOPBACK
from tests.support import awkward
from tests.support.cases import random_case
from tests.support.checks import assert_same_bits
from tests.support.toolchain import ROOT

MPIEXEC = [
    Path(sys.executable).with_name("mpiexec"),
    "-launcher",
    "fork",
    "-localhost",
    "127.0.0.1",
]
MPI_ON_LOOPBACK = os.environ | {"OPENBLAS_NUM_THREADS": "1", "UCX_TLS": "self,sm"}
MPI_ON_LOOPBACK |= dict.fromkeys(["FI_TCP_IFACE", "FI_SOCKETS_IFACE"], LOOPBACK)


def summed(terms, **options):
    """It has the same bits on every rank."""
    first, *others = on_ranks(len(terms), lambda comm: allreduce(terms[comm.rank], comm, **options))
    for other in others:
        assert_same_bits(other, first)
    return first


@pytest.mark.parametrize("size", [2, 3])  # the tests on threads take up to nine
def test_mpi_ranks_get_the_same_bits_within_the_bound(size):
    program = [sys.executable, "-m", "mpi4py", "-m", "tests.cluster.collectives.checks"]
    done = subprocess.run(
        [*MPIEXEC, "-n", str(size), *program],
        cwd=ROOT,
        env=MPI_ON_LOOPBACK,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    first, *others = json.loads(done.stdout)
    assert others == [first] * (size - 1)


def test_the_portable_kernels_give_the_same_bits(monkeypatch):
    [expected] = set(on_ranks(3, lambda comm: awkward_sums(comm, comm.rank, 3)))
    monkeypatch.setenv("GPUZARR_CPU", "portable")
    assert set(on_ranks(3, lambda comm: awkward_sums(comm, comm.rank, 3))) == {expected}


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "c8", "bfloat16"])
def test_seeded_cases_on_up_to_nine_ranks(dtype):
    for seed in range(9):
        array, settings = random_case("f8" if dtype == ">f8" else "f4", seed)
        with np.errstate(over="ignore"):
            array = array.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
        terms, bound = [term(array, rank) for rank in range(1 + seed)], settings.get("abs_error", 1)
        total = summed(terms, abs_error=bound, algorithm="ring")
        assert_sum(total, terms, bound)
        assert_same_bits(summed(terms, abs_error=bound, algorithm="doubling"), total)


@pytest.mark.parametrize(
    "shape", [(300_000,), (3, 400, 300), (2, 3, 70_000), (100_000, 3)], ids=str
)
@pytest.mark.parametrize("size", [2, 5])
def test_arrays_of_many_pieces_of_which_some_have_values_left_out(shape, size):
    terms = [awkward.field(shape, seed=seed) for seed in range(size)]
    terms[1].ravel()[[5, 250_000]] = np.nan, 1e30
    total = summed(terms, abs_error=0.01, algorithm="ring")
    assert_sum(total, terms, 0.01)
    assert_same_bits(summed(terms, abs_error=0.01, algorithm="doubling"), total)


def test_huge_values_that_cancel_leave_the_small_ones():
    terms = np.array([[1e300, 1e308], [1.5, 1e308], [1e200, -1e308], [-1e300, 0], [-1e200, 0]])
    assert summed(list(terms), abs_error=0.25).tolist() == [1.5, 1e308]


def test_exact_sums_are_those_of_fsum():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3, 3000)) * 10.0 ** rng.integers(-30, 30, (3, 3000))
    rows = np.concatenate([rows, -rows[:2] * (rng.random((2, 3000)) < 0.7)])
    expected = np.array([math.fsum(column) for column in rows.T])
    assert (np.abs(exact_sums(rows) - expected) <= np.spacing(np.abs(expected))).all()


def test_a_ring_sends_few_bytes_and_forwards_the_last_stream_as_it_is():
    terms = [awkward.field((32, 100, 100), seed=seed) for seed in range(4)]

    def work(comm):
        allreduce(terms[comm.rank], comm, abs_error=0.02)
        return [message for message in comm.sent if len(message) > 1000]

    sent = on_ranks(4, work)
    assert max(sum(map(len, messages)) for messages in sent) < 1.5 * terms[0].nbytes / 4
    repeats = Counter(message for messages in sent for message in messages)
    pieces = len({message[:16] for message in repeats})
    assert Counter(repeats.values()) == {1: 3 * pieces, 3: pieces}


def test_pieces_are_coded_while_earlier_ones_travel():
    """No piece arrives until each rank has sent three."""
    held, counts, lock = [], Counter(), threading.Lock()

    def carry(sender, receiver, message, deliver):
        if len(message) < 1000:
            return deliver()
        with lock:
            counts[sender] += 1
            held.append(deliver)
            while held and min(counts[0], counts[1]) >= 3:
                held.pop(0)()
        return None

    array = awkward.field((64, 100, 100))
    for algorithm in ("ring", "doubling"):
        counts.clear()
        totals = on_ranks(2, partial(allreduce, array, abs_error=0.01, algorithm=algorithm), carry)
        assert_sum(totals[0], [array] * 2, 0.01)


@pytest.mark.parametrize("algorithm", ["ring", "doubling"])
def test_out_may_be_the_array_itself_or_lie_across_it(algorithm):
    terms = [awkward.field((300, 500), seed=seed) for seed in range(3)]
    terms[1][200, 7] = 1e30
    expected = summed(terms, abs_error=0.01)

    def work(comm):
        memory = np.concatenate([terms[comm.rank]] * 2)
        array = memory[:300]
        out = [array, memory[100:400], memory[::-2]][comm.rank]
        assert allreduce(array, comm, abs_error=0.01, out=out, algorithm=algorithm) is out
        return out

    for total in on_ranks(3, work):
        assert_same_bits(total, expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_midway_between_grid_points_are_in_bound_at_every_size(dtype):
    rng = np.random.default_rng(0)
    for power in range(8, 46):
        steps = np.floor(rng.uniform(0.5, 1, 2000) * 2.0**power) + 0.5
        midway = (steps * 0.2 * 255 / 256).astype(dtype)
        terms = [
            midway,
            -np.nextafter(midway, 0),
        ]  # which cancel, so no last rounding hides a fault
        assert_sum(summed(terms, abs_error=0.1), terms, 0.1, sample=20)


def test_small_arrays_travel_in_one_message():
    def arrays(rank):
        shapes = [(), (0, 3), (5,), (30, 40), (7, 8, 9)] * 4
        return [awkward.field(shape, seed=rank + n).T for n, shape in enumerate(shapes)]

    def work(comm):
        return allreduce(arrays(comm.rank), comm, abs_error=0.01), len(comm.sent)

    (sums, messages), _ = on_ranks(2, work)
    assert messages == 2  # the first compares the shapes
    for total, *terms in zip(sums, arrays(0), arrays(1), strict=True):
        assert_sum(total, terms, 0.01)


@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"array": np.ones((3, 2), "f4")}, r"disagree: rank \d has float32 \(2, 3\).*\(3, 2\)"),
        ({"array": np.ones((2, 3), "f8")}, "disagree: .*float32 .*float64"),
        ({"array": [np.ones((2, 3), "f4")] * 99}, "disagree: .*99 arrays"),
        ({"abs_error": 0.2}, "disagree: .*abs_error=0.1.*abs_error=0.2"),
        ({"algorithm": "ring"}, "disagree: .*algorithm='ring'"),
        ({"abs_error": -1}, "must be a positive, finite number"),
        ({"abs_error": None}, "needs an error bound"),
        ({"array": np.ones(3, int)}, "adds floats, not int64"),
        ({"algorithm": "tree"}, "'ring' or 'doubling', not 'tree'"),
    ],
)
def test_if_one_rank_differs_all_get_an_error_and_can_go_on(size, odd, message):
    def work(comm):
        usual = {"array": np.ones((2, 3), "f4"), "abs_error": 0.1, "comm": comm}
        with pytest.raises(gpuzarr.GPUZarrError, match=message):
            allreduce(**usual | (odd if comm.rank == 1 else {}))
        return allreduce(np.ones(1), comm, abs_error=0.25).item()

    assert on_ranks(size, work) == [size] * size


def test_what_is_no_communicator_is_refused():
    with pytest.raises(TypeError, match=r"MPI\.COMM_WORLD.*not NoneType"):
        allreduce(np.ones(3), None, abs_error=1)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2"])
@pytest.mark.parametrize("algorithm", ["ring", "doubling"])
def test_gpu_and_cpu_ranks_mix(cupy, dtype, algorithm):
    terms = [[awkward.field(s, dtype, seed) for s in [(150, 250), (9,), ()]] for seed in range(3)]
    terms[1][0][7, :3] = np.nan, np.inf, 6e4
    options = {"abs_error": 1e-5, "algorithm": algorithm}
    expected = on_ranks(3, lambda comm: allreduce(terms[comm.rank], comm, **options))[0]

    def work(comm):
        arrays = [cupy.asarray(a).T.T if comm.rank else a for a in terms[comm.rank]]
        return allreduce(arrays, comm, **options)

    on_cpu, *on_gpus = on_ranks(3, work)
    for sums in (on_cpu, *([total.get() for total in own] for own in on_gpus)):
        for total, right in zip(sums, expected, strict=True):
            assert_same_bits(total, right)


def test_the_profiler_counts_what_is_sent(tmp_path):
    array = awkward.field((32, 100, 100))

    def work(comm):
        profiler = Profiler()
        for _ in range(2):
            allreduce(array, comm, abs_error=0.01, profiler=profiler)
        return profiler, comm.sent

    (profiler, sent), (_, received) = on_ranks(2, work)
    rows = {row.stage: row for row in profiler.save(tmp_path / "trace.json").stages}
    for stage, messages in {"send": sent, "receive": received}.items():
        assert (rows[stage].calls, rows[stage].nbytes) == (len(messages), sum(map(len, messages)))
    assert rows["quantise"].nbytes == rows["restore"].nbytes == 2 * array.nbytes
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert Counter(event["name"] for event in events)["allreduce"] == 2
    assert "limits this job" in str(profiler.profile())


def test_a_user_of_stores_imports_none_of_this(source, target):
    program = (
        f"import sys, gpuzarr; gpuzarr.compress_store('{source}', '{target}', abs_error=1); "
        "print(*{'gpuzarr.cluster.collectives', 'mpi4py', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_a_transport_is_not_kept_alive_by_a_call():
    def add(comm):
        allreduce(np.ones(3), comm, abs_error=1)
        return weakref.ref(comm)

    references = on_ranks(2, add)
    gc.collect()
    assert [reference() for reference in references] == [None, None]
