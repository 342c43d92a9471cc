"""Words, fields and refusals, as the reference decoder's two pages define them."""

import numpy as np


class Malformed(ValueError):  # noqa: N818
    """The stream is one that the pages say a decoder refuses."""


def require(condition, message: str) -> None:
    if not condition:
        raise Malformed(message)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def undo_zigzag(numbers):
    return (numbers >> 1) ^ -(numbers & 1)


class Reader:
    """Hands out consecutive padded parts of a section, and never reads past its end."""

    def __init__(self, data: bytes, start: int = 0, end: int | None = None):
        self.data, self.offset = data, start
        self.end = len(data) if end is None else end

    @property
    def left(self) -> int:
        return self.end - self.offset

    def take(self, size: int) -> bytes:
        padded = 4 * ceil_div(size, 4)
        require(padded <= self.left, "a part runs past the end of its section")
        start = self.offset
        self.offset += padded
        return self.data[start : start + size]

    def array(self, count: int, dtype) -> np.ndarray:
        return np.frombuffer(self.take(int(count) * np.dtype(dtype).itemsize), dtype)

    def words(self, count: int) -> np.ndarray:
        return self.array(count, "<u4")

    def word(self) -> int:
        return int(self.words(1)[0])

    def finish(self) -> None:
        require(self.left == 0, "the parts do not fill their section")


class BitRun:
    """Reads the run of bits that is a `Reader`'s next part."""

    def __init__(self, reader: Reader):
        self._reader = reader
        self.position = 8 * reader.offset

    def field(self, width: int) -> int:
        start = self.position
        self.position += width
        require(self.position <= 8 * self._reader.end, "a run of bits passes its section's end")
        covering = self._reader.data[start // 8 : ceil_div(self.position, 8)]
        return int.from_bytes(covering, "little") >> start % 8 & (1 << width) - 1

    def signed(self, order: int) -> int:
        width = order
        while not self.field(1):
            width += 1
            require(width <= 20, "a signed field is too long")
        return undo_zigzag(2**width + self.field(width) - 2**order)

    def finish(self) -> None:
        self._reader.take(ceil_div(self.position, 8) - self._reader.offset)
