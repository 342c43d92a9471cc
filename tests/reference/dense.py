"""The shared planes of a dense span, written from codecs/DENSE.md alone.

It must share no code with gpuzarr. Its sections follow those of the page. An array's last axis is
the lanes that are in the plane.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from tests.reference.bits import BitRun, Reader, require, undo_zigzag

Triple = tuple[int, int, int]  # Slices, rows, columns.

LEAST_STATE = 2**16
WORD = 2**32 - 1
# fmt: off
FIRST_SLICE_TAPS = [
    (0, 0, -1), (0, -1, 0), (0, -1, -1), (0, -1, 1), (0, 0, -2), (0, -2, 0),
    (0, -1, -2), (0, -2, -1), (0, -2, 1), (0, -1, 2), (0, 0, -3), (0, -3, 0),
    (0, -2, -2), (0, -2, 2), (0, -1, -3), (0, -1, 3), (0, -3, -1), (0, -3, 1),
]
LATER_SLICE_TAPS = [
    (0, 0, -1), (0, -1, 0), (0, -1, -1), (-1, 0, 0), (-1, 0, -1), (-1, -1, 0),
    (-1, -1, -1), (0, -1, 1), (-1, 0, 1), (-1, 1, 0), (0, 0, -2), (0, -2, 0),
]
# fmt: on


@dataclass(frozen=True)
class Filter:
    shift: int
    weights: np.ndarray


@dataclass(frozen=True)
class SharedPlane:
    frame: Triple
    first_words: np.ndarray
    filters: dict[int, Filter]  # By kind of position.
    frequencies: np.ndarray  # By context, up to the last, and symbol.
    states: np.ndarray
    halves: np.ndarray
    parts: dict[str, range]  # Where each lies, in bits from the start of the stream.


def read_plane(reader: Reader, frame: Triple, lanes: int) -> SharedPlane:
    edges = [8 * reader.offset]
    count = reader.word()
    run = BitRun(reader)
    edges.append(run.position)
    first_words = _read_first_words(run, lanes)
    edges.append(run.position)
    filters = _read_filters(run, frame)
    edges.append(run.position)
    frequencies = _read_tables(run)
    run.finish()
    edges.append(8 * reader.offset)
    states = reader.words(lanes)
    require(states.min() >= LEAST_STATE, "a state is under 2^16")
    edges.append(8 * reader.offset)
    halves = reader.array(count, "<u2")
    edges.append(8 * reader.offset)
    names = ["count", "first words", "filters", "tables", "states", "halves"]
    parts = dict(zip(names, itertools.starmap(range, itertools.pairwise(edges)), strict=True))
    return SharedPlane(frame, first_words, filters, frequencies, states, halves, parts)


def open_gap(words: np.ndarray, gap: int) -> np.ndarray:
    sign = -(words >> 31)
    return np.where(words ^ sign, ((words ^ sign) + np.uint32(gap)) ^ sign, words)


# First words


def _read_first_words(run: BitRun, lanes: int) -> np.ndarray:
    first, width = run.field(32), run.field(6)
    require(width <= 32, "the first words are wider than 32")
    return np.cumsum([first, *(undo_zigzag(run.field(width)) for _ in range(lanes - 1))]) & WORD


# Filters


def _kind(z, y, x):
    return (x != 0) + 2 * (y != 0) + 4 * (z != 0)


def _neighbours(kind: int) -> list[Triple]:
    """Return the kind's reference, and then its taps."""
    reference = (0, 0, -1) if kind % 2 else (0, -1, 0) if kind in (2, 6) else (-1, 0, 0)
    return [reference] + [
        (z, y, x)
        for z, y, x in (FIRST_SLICE_TAPS if kind < 4 else LATER_SLICE_TAPS)
        if (z, y, x) != reference and (x >= 0 or kind % 2) and (y >= 0 or kind not in (1, 4, 5))
    ]


def _read_filters(run: BitRun, frame: Triple) -> dict[int, Filter]:
    kinds = {_kind(*position) for position in np.ndindex(*(min(side, 2) for side in frame))}
    filters = {}
    for kind in sorted(kinds - {0}):
        count, shift = run.field(5), run.field(4)
        require(count < len(_neighbours(kind)), "more weights than taps")
        require(2 <= shift <= 10, "a shift is not from 2 to 10")
        filters[kind] = Filter(shift, np.array([run.signed(shift - 2) for _ in range(count)], "i8"))
    return filters


# Tables


def _read_tables(run: BitRun) -> np.ndarray:
    last = run.field(7)
    require(last < 80, "the last context is not under 80")
    tables = {}
    for place in range(max(last + 1, 32)):
        if place == 0 or run.field(1):
            table = _read_table(run)
        tables[place % 8 * 4 + place // 8 if place < 32 else place] = table
    return np.array([tables[context] for context in range(last + 1)])


def _read_table(run: BitRun) -> np.ndarray:
    first, last = run.field(6), run.field(6)
    roots, root = np.zeros(64, "i8"), 0
    for symbol in range(first, last + 1):
        root += run.signed(2 if symbol == first or root > 3 else 0)
        require(0 <= root <= 127, "a root is not from 0 to 127")
        roots[symbol] = root
    require(roots.any(), "all roots are 0")
    squares = roots**2
    frequencies = (roots > 0) + squares * (1024 - np.count_nonzero(roots)) // squares.sum()
    frequencies[roots.argmax()] += 1024 - frequencies.sum()
    return frequencies


# Decoding


class _Numbers:
    """The lanes' states, and the halves that refill them."""

    def __init__(self, plane: SharedPlane):
        self._states, self._halves = plane.states.astype("i8"), plane.halves
        # Each of these is indexed by 1024 * context + state % 1024.
        frequencies = plane.frequencies.ravel()
        self._symbol = np.repeat(np.arange(frequencies.size) % 64, frequencies)
        self._frequency = np.repeat(frequencies, frequencies)
        starts = np.repeat(frequencies.cumsum() - frequencies, frequencies)
        self._past_start = np.arange(starts.size) - starts

    def read(self, contexts: np.ndarray, has: np.ndarray) -> np.ndarray:
        at = 1024 * contexts + self._states % 1024
        symbols = self._symbol[at] * has
        stepped = self._frequency[at] * (self._states >> 10) + self._past_start[at]
        self._states = np.where(has, stepped, self._states)
        plain = np.maximum(symbols // 2 - 1, 0)
        numbers = np.where(symbols < 4, symbols, (2 + symbols % 2) << plain)
        for done, most in ((0, 6), (6, 16), (22, 8)):
            count = np.minimum(np.maximum(plain - done, 0), most)
            numbers += (self._states & (1 << count) - 1) << done
            self._states >>= count
            self._refill()
            if plain.max() <= done + most:
                break
        return numbers

    def _refill(self) -> None:
        (low,) = (self._states < LEAST_STATE).nonzero()
        require(low.size <= self._halves.size, "the halves run out")
        self._states[low] = self._states[low] << 16 | self._halves[: low.size]
        self._halves = self._halves[low.size :]

    def finish(self) -> None:
        require(self._halves.size == 0, "halves are left over")
        require((self._states == LEAST_STATE).all(), "a state does not end at 2^16")


def _signed(words: np.ndarray) -> np.ndarray:
    return words.astype(np.int32).astype(np.int64)


def _neighbour_positions(frame: Triple, kind: int, count: int) -> np.ndarray:
    """For each position in C order, those of the kind's reference and its first taps."""
    positions = np.indices(frame).reshape(3, -1, 1) + np.transpose(_neighbours(kind))[:, None]
    return np.ravel_multi_index(tuple(positions[..., : count + 1]), frame, mode="clip")


def decode_plane(plane: SharedPlane, shapes: list[Triple]) -> list[np.ndarray]:
    """Return the words of each lane's own tile, given the shapes of those tiles."""
    frame, lanes = plane.frame, len(shapes)
    has = (np.indices(frame)[..., None] < np.transpose(shapes)[:, None, None, None]).all(axis=0)
    neighbours = {
        kind: _neighbour_positions(frame, kind, chosen.weights.size)
        for kind, chosen in plane.filters.items()
    }
    words = np.zeros((np.prod(frame), lanes), "i8")
    words[0] = plane.first_words
    trails, no_trails = np.zeros((*frame, lanes), "i8"), np.zeros((frame[2], lanes), "i8")
    numbers, last_context = _Numbers(plane), len(plane.frequencies) - 1

    for position, (z, y, x) in itertools.islice(enumerate(np.ndindex(*frame)), 1, None):
        kind = _kind(z, y, x)
        shift, near = plane.filters[kind].shift, words[neighbours[kind][position]]
        total = plane.filters[kind].weights @ (near[1:] - near[0])
        guess = near[0] + (_signed(total + 2 ** (shift - 1)) >> shift)
        fraction = _signed(total << 32 - shift)
        below = fraction >> 31
        eighths = (fraction ^ below) >> 29

        above = trails[z, y - 1] if y else trails[z - 1, 0] if z else no_trails
        behind = trails[z - 1, y] if z else above
        left = trails[z, y, x - 1] if x else above[0]
        activity = 2 * left + above[min(x + 1, frame[2] - 1)] + behind[x]
        level = ((activity + 8).astype(np.float32).view(np.int32) >> 22) - 260
        contexts = np.minimum(np.minimum(4 * level + eighths, level + 24), last_context)

        r = undo_zigzag(numbers.read(contexts, has[z, y, x]))
        words[position] = np.where(below, guess + r, guess - r) & WORD
        error = np.minimum(np.abs(_signed(8 * r + eighths)), 2**26)
        trails[z, y, x] = error + left - (left >> (1 if z or y else 2))

    numbers.finish()
    framed = words.astype(np.uint32).reshape(*frame, lanes)
    return [framed[:z, :y, :x, lane] for lane, (z, y, x) in enumerate(shapes)]
