import struct
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import gpuzarr
from gpuzarr.cluster import DeadlineReducer
from gpuzarr.cluster.collectives import deadline
from gpuzarr.cluster.collectives.rotation import Rotation
from tests.cluster.collectives.threads import on_ranks

PATIENT = {"timeouts": (60, 60)}


def envelope(message):
    """Its round and its piece, which is -1 for the last message."""
    return struct.unpack_from("<Qq", message)


def gradients(rank, count=50_000):
    return np.random.default_rng(rank).standard_t(2, count).astype("f4")


@pytest.mark.parametrize("count", [0, 1, 16, 100, 4097, 70_000])
def test_the_rotation_keeps_lengths_and_is_undone(count):
    rotation, values = Rotation((0, 1), True), gradients(0, count)
    rows = rotation.forwards(values)
    assert np.linalg.norm(rows) == pytest.approx(np.linalg.norm(values), rel=1e-5)
    np.testing.assert_allclose(rotation.backwards(rows, count), values, atol=1e-4)
    assert count < 16 or not np.allclose(rows, Rotation((0, 2), True).forwards(values))


def test_with_nothing_lost_all_ranks_get_one_close_sum_of_each_tensor(cupy):
    shapes, sizes = [(300, 1000), (), (0, 2), (77,)], [1, 1e-6, 1, 1e4]

    def tensors(rank):
        rng = np.random.default_rng(rank)
        return [
            np.array(size * rng.normal(size=shape), "f4")
            for shape, size in zip(shapes, sizes, strict=True)
        ]

    def work(comm):
        with DeadlineReducer(comm, precision=0.01, **PATIENT) as reducer:
            own = tensors(comm.rank)
            return reducer.reduce(own if comm.rank else list(map(cupy.asarray, own)))

    (on_gpu, _), (first, share), (second, _) = on_ranks(3, work)
    assert share == 1
    for number, total in enumerate(first):
        exact = sum(tensors(rank)[number] for rank in range(3))
        np.testing.assert_allclose(total, exact, atol=0.1 * sizes[number])
        assert total.tobytes() == second[number].tobytes() == on_gpu[number].get().tobytes()


def test_late_pieces_are_dropped_and_never_reach_a_later_round():
    """Rank 2 starts once the others are two rounds on, and they go on once it has caught up."""
    meeting, meetings = threading.Barrier(3), {False: [0, 0, 2], True: [1, 0, 1]}

    def work(comm):
        with DeadlineReducer(comm, precision=1e-4, timeouts=(0.5, 0.5)) as reducer:
            results = []
            for turn in range(3):
                for _ in range(meetings[comm.rank == 2][turn]):
                    meeting.wait(60)
                results.append(reducer.reduce(np.full(1000, [1, 3, 1000][comm.rank] * 10.0**turn)))
            return results

    punctual, _, late = on_ranks(3, work)
    assert [share for _, share in punctual] == [2 / 3, 2 / 3, 1]
    for (total, _), expected in zip(punctual, [6, 60, 100_400], strict=True):
        np.testing.assert_allclose(total, expected, rtol=1e-3)
    for (total, share), expected in zip(late, [1004, 10_040, 100_400], strict=True):
        np.testing.assert_allclose(
            [total.min(), total.max(), share], [expected] * 2 + [1], rtol=1e-3
        )


def losing(is_lost):
    def carry(sender, receiver, message, deliver):
        turn, piece = envelope(message)
        if piece < 0 or not is_lost(sender, receiver, turn, piece):
            deliver()

    return carry


def errors_with_losses():
    """The largest, by whether it rotates. The last piece always comes, which ends the wait."""
    terms, errors = [gradients(rank, 1 << 19) for rank in range(4)], {}
    carry = losing(lambda *key: np.random.default_rng(key).random() < 0.05 and key[-1] != 31)
    for rotate in (False, True):

        def work(comm, rotate=rotate):
            with DeadlineReducer(comm, rotate=rotate, **PATIENT) as reducer:
                return reducer.reduce(terms[comm.rank])

        results = on_ranks(4, work, carry)
        assert np.mean([share for _, share in results]) == pytest.approx(1 - 0.05 * 3 / 4, abs=0.02)
        errors[rotate] = max(np.abs(total - sum(terms)).max() for total, _ in results)
    return errors


def test_with_a_twentieth_lost_the_rotation_lowers_the_largest_error():
    errors = errors_with_losses()
    assert errors[True] < errors[False] / 3


def test_important_tensors_go_first():
    """Only the first half of the pieces comes in time."""

    def work(comm):
        with DeadlineReducer(comm, precision=1e-4, timeouts=(0.5, 0.5)) as reducer:
            return reducer.reduce([np.full(1 << 18, comm.rank, "f4")] * 2, priorities=[1, 5])

    ((minor, major), share), _ = on_ranks(2, work, losing(lambda *key: key[-1] >= 16))
    assert (share, round(minor.mean()), round(major.mean())) == (0.75, 0, 1)


class Clock:
    """Rank 0 of 2, whose peer echoes each round after the time that the test sets."""

    rank, size, now, delay = 0, 2, 0.0, 0.0

    def __init__(self):
        self.coming = []

    def send(self, peer, message):
        self.coming.append((self.now + self.delay, message))

    def receive(self, peers, seconds):
        if self.coming and (seconds is None or self.coming[0][0] <= self.now + seconds):
            self.now = max(self.now, self.coming[0][0])
            return 1, self.coming.pop(0)[1]
        self.now += seconds
        return None

    flush = close = lambda self: None


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def rounds(clock, reducer, delays):
    """The time and the share of each."""
    for clock.delay in delays:
        start = clock.now
        share = reducer.reduce(np.ones(16)).share
        yield round(clock.now - start, 6), share
        clock.now += 100


def test_the_timeout_follows_recent_rounds(clock):
    reducer = DeadlineReducer(clock)
    assert set(rounds(clock, reducer, [0.1] * 10)) == {(0.1, 1)}
    assert list(rounds(clock, reducer, [5, 0.1, 0.19])) == [(0.2, 0.5), (0.1, 1), (0.19, 1)]
    assert list(rounds(clock, reducer, [1] * 100))[-1] == (1, 1)
    list(rounds(clock, reducer, [1e-5] * 40))
    assert list(rounds(clock, reducer, [5])) == [(0.002, 0.5)]


def test_a_rank_that_is_far_behind_is_waited_for(clock):
    reducer = DeadlineReducer(clock, timeouts=(1, 1), max_lag=3)
    assert [seconds for seconds, _ in rounds(clock, reducer, [1000] * 3)][:2] == [1, 1]
    assert clock.now > 1000


def test_like_tensors_in_another_order_are_not_added_to_each_other():
    def work(comm):
        reducer, priorities = DeadlineReducer(comm, **PATIENT), [comm.rank, 1 - comm.rank]
        with pytest.raises(gpuzarr.GPUZarrError, match="priorities"):
            reducer.reduce([np.ones(5), np.zeros(5)], priorities=priorities)

    on_ranks(2, work)


def test_ranks_that_disagree_get_an_error():
    def work(comm):
        with pytest.raises(gpuzarr.GPUZarrError, match=f"rank {1 - comm.rank} has other shapes"):
            DeadlineReducer(comm, **PATIENT).reduce(np.ones(5 + comm.rank))

    on_ranks(2, work)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": 0}, "precision must be a positive"),
        ({"timeouts": (2, 1)}, r"must be \(least, most\)"),
        ({"timeouts": 2}, r"must be \(least, most\)"),
        ({"profiler": True}, "must be a Profiler"),
        ({"max_lag": 0}, "1 or more"),
        ({"seed": -1}, "0 or more"),
    ],
)
def test_wrong_settings_are_clear_errors(options, message):
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        DeadlineReducer(Clock(), **options)
