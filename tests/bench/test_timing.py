import pytest

from gpuzarr.bench import timing
from gpuzarr.bench.speeds import Table, Trial, against_first, race


class Clock:
    """Only the calls that it makes move it."""

    def __init__(self):
        self.now, self.order = 0.0, []

    def call(self, name, *durations):
        remaining = iter(durations)

        def call():
            self.order.append(name)
            self.now += next(remaining)

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    return clock


def test_calls_take_turns_and_the_first_round_does_not_count(clock):
    calls = [clock.call("a", 100, 1, 2, 9), clock.call("b", 0, 7, 70, 5)]
    assert timing.median_seconds(calls, 3) == [2, 7]
    assert "".join(clock.order) == "abababab"


def test_shares_compare_bytes_a_second_and_not_times(clock):
    plain = Trial("x", "a", 8 * 10**9, 10**9, clock.call("", 0, 4), clock.call("", 0, 2))
    half = Trial("x", "b", 4 * 10**9, 10**9, clock.call("", 0, 8), clock.call("", 0, 0.5), 2, 3)
    table = Table("Title", against_first(race([plain, half], 1)), ("a\x1b[2J",))
    assert [line.split() for line in str(table).splitlines()[2:]] == [
        ["x", "a", "8.00", "2.00", "4.00", "1.00", "1.00", "-", "-"],
        ["b", "4.00", "0.50", "8.00", "0.25", "2.00", "3", "1.50", "OVER"],
        ["note", r"a\x1b[2J"],
    ]
