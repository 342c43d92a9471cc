"""What every transport must do. Run as a module under mpiexec, it checks MPI's."""

import hashlib
import json
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np

import gpuzarr
from gpuzarr.cluster import DeadlineReducer, allreduce
from tests.support import awkward
from tests.support.checks import parts


def term(array, rank):
    """Each rank has the awkward values in other places, and with either sign."""
    moved = (
        np.roll(array, 5 * (rank // 2) + rank % 2 * (rank % 3)) if array.ndim and rank else array
    )
    return np.asarray(-moved if rank % 4 == 1 else moved)


def assert_sum(total, terms, abs_error, sample=150):
    """In long doubles, and exactly for the values that come nearest to the bound, and some more."""
    assert (total.shape, total.dtype.name) == (terms[0].shape, terms[0].dtype.name)
    ours, info = parts(total).ravel(), ml_dtypes.finfo(parts(total).dtype)
    with np.errstate(all="ignore"):
        rows = np.array([parts(each).ravel().astype("f8") for each in terms])
        ours, true = ours.astype("f8"), rows.astype("g").sum(axis=0)
        special = ~np.isfinite(rows).all(axis=0)
        np.testing.assert_array_equal(ours[special], true[special].astype("f8"))
        overflows = ~special & ~np.isfinite(ours)
        assert (np.abs(true[overflows]) + len(terms) * abs_error >= float(info.max)).all()
        units = np.maximum(
            np.ldexp(1.0, np.frexp(ours)[1] - 1 - info.nmant) * (ours != 0),
            float(info.smallest_subnormal),
        )
        places = np.flatnonzero(~special & ~overflows)
        nearness = (np.abs(ours - true) / (len(terms) * abs_error + units))[places]
    order = places[np.argsort(nearness)]
    for place in np.r_[order[-sample:], order[:: len(order) // sample + 1]]:
        error = abs(Fraction(ours[place]) - sum(map(Fraction, rows[:, place].tolist())))
        assert error <= len(terms) * Fraction(abs_error) + Fraction(units[place])


def awkward_sums(comm, rank, size):
    """A digest of them all. The ranks share out the checking."""
    digest = hashlib.sha256()
    for number, (name, array, bound) in enumerate(awkward.cases()):
        own = term(array, rank)
        before = own.tobytes()
        ring, doubling = (
            allreduce(own, comm, abs_error=bound, algorithm=a) for a in ("ring", "doubling")
        )
        assert ring.tobytes() == doubling.tobytes(), name
        assert own.tobytes() == before
        if number % size == rank:
            assert_sum(ring, [term(array, other) for other in range(size)], bound)
        digest.update(ring.tobytes())
    return digest.hexdigest()


def check_transport(comm, rank, size):
    """Returns what must be the same on every rank."""
    fields = [awkward.field((40, 90, 100), seed=seed) for seed in range(size)]
    large = allreduce(fields[rank], comm, abs_error=1e-4)
    assert_sum(large, fields, 1e-4)
    try:
        allreduce(np.ones(3 + (rank == size - 1)), comm, abs_error=1)
        refusal = None
    except gpuzarr.GPUZarrError as error:
        refusal = str(error)
    assert (refusal is None) == (size == 1)
    with DeadlineReducer(comm, timeouts=(60, 60)) as reducer:
        rounds = [reducer.reduce(fields[rank] * (1 + turn)) for turn in range(2)]
    assert [share for _, share in rounds] == [1, 1]
    np.testing.assert_allclose(rounds[1].sums, 2 * large, atol=5 * size)
    estimates = hashlib.sha256(large.tobytes() + rounds[1].sums.tobytes()).hexdigest()
    return [awkward_sums(comm, rank, size), estimates, refusal]


def check_communicators_come_and_go(world):
    """MPICH has room for 2,048 at a time."""
    for _ in range(1 + 2100 * (world.size == 1)):
        comm = world.Dup()
        for same in (comm, type(comm)(comm)):
            assert allreduce(np.ones(1), same, abs_error=0.25) == world.size
        comm.Free()


if __name__ == "__main__":
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    check_communicators_come_and_go(world)
    pending = world.isend("the program's own", (world.rank + 1) % world.size)
    found = world.gather(check_transport(world, world.rank, world.size))
    assert world.recv() == "the program's own"
    pending.wait()
    if found:
        json.dump(found, sys.stdout)
