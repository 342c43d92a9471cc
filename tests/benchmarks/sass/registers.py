"""The registers of one warp, read and written by the operands of a listing."""

import re
from collections import defaultdict

import numpy as np

LANES = np.arange(32, dtype="u8")
WORD = np.uint64(0xFFFFFFFF)


def is_predicate(operand):
    return bool(re.fullmatch(r"!?U?P[0-9T]", operand))


def signed(words):
    return words.astype("u4").view("i4").astype("i8")


class Registers:
    """A value is an array with a uint64 for each lane. Writes go to the `active` lanes."""

    def __init__(self, constants, special):
        self.active = np.ones(32, bool)
        self._constants = constants
        self._words = defaultdict(lambda: np.full(32, 0xA5A5A5A5, "u8"), special)
        self._flags = defaultdict(lambda: np.zeros(32, bool))

    def test(self, operand):
        name = operand.lstrip("!")
        flags = np.ones(32, bool) if name.endswith("T") else self._flags[name]
        return ~flags if operand[0] == "!" else flags

    def mark(self, name, flags):
        self._flags[name] = np.where(self._lanes_of(name), flags, self._flags[name])

    def addend(self, operand):
        """A word, but with the carry that negating 0 gives."""
        if operand[0] == "-":
            return (self.word(operand[1:]) ^ WORD) + 1
        return self.word(operand)

    def word(self, operand, part=0):
        """`part` counts on to the later words of a pair or a quad."""
        if operand[0] == "-":
            return self.addend(operand) & WORD
        if operand[0] == "~":
            return self.word(operand[1:], part) ^ WORD
        if operand.endswith("RZ"):
            return np.zeros(32, "u8")
        if operand.startswith("0x"):
            return np.full(32, int(operand, 16) >> 32 * part & 0xFFFFFFFF, "u8")
        if operand.startswith("c[0x0]"):
            return self._constants[self.address(operand) // 4 + part]
        if operand.startswith("SR_"):
            return self._words.get(operand).copy()
        return self._words[_later(operand, part)]

    def pair(self, operand):
        if operand[0] == "-":
            return -self.pair(operand[1:])
        return self.word(operand) | self.word(operand, 1) << 32

    def real(self, operand, dtype):
        if operand[0] == "-":
            return -self.real(operand[1:], dtype)
        if operand[0] == "|":
            return abs(self.real(operand[1:-1], dtype))
        if operand[0] not in "RUc":
            return np.full(32, float(operand.replace("QNAN", "nan")), dtype)
        return (self.pair(operand) if dtype == "f8" else self.word(operand).astype("u4")).view(
            dtype
        )

    def address(self, operand):
        """The sum in the operand's last brackets. After a descriptor it has 64 bits."""
        total = np.zeros(32, "u8")
        for term in operand[operand.rindex("[") + 1 : -1].split("+"):
            if term.endswith(".64"):
                total += self.pair(term[:-3])
            else:
                total += self.pair(term) if "0x" in term else self.word(term)
        return total if operand.startswith("desc") else total & WORD

    def set(self, name, values, words=1):
        for part in range(0 if name.endswith("RZ") else words):
            self.set_word(name, part, values.astype("u8") >> 32 * part)

    def set_word(self, name, part, values):
        name = _later(name, part)
        self._words[name] = np.where(self._lanes_of(name), values & WORD, self._words[name])

    def set_real(self, name, values):
        self.set(name, values.view(f"u{values.itemsize}"), values.itemsize // 4)

    def _lanes_of(self, name):
        """A uniform register has one value for the whole warp."""
        return self.active.any() if name[0] == "U" else self.active


def _later(name, part):
    kind, number = re.fullmatch(r"(U?R)(\d+)", name).groups()
    return f"{kind}{int(number) + part}"
