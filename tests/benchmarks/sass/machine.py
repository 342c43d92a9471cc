"""Runs a grid of interpreted warps: their branches, barriers and memory accesses.

Global memory is this process's own, as on the emulator. Threads that take different branches run
one group after the other until the code joins them again, and each group's instructions count.
"""

import ctypes
import operator
from collections import Counter
from itertools import product

import numpy as np

from tests.benchmarks.sass.arithmetic import OPERATIONS
from tests.benchmarks.sass.listing import INSTRUCTION_BYTES
from tests.benchmarks.sass.registers import LANES, Registers

_FIRST_PARAMETER = 0x210
_SHARED_BYTES = 64 << 10
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "128": 16}
_ATOMICS = {"OR": operator.or_, "ADD": operator.add, "MIN": min, "MAX": max}
_ACCESSES = {"LDS", "LDG", "STS", "STG", "ATOMS", "ATOMG", "REDG"}


def launch(kernel, blocks, threads, arguments):
    """Run a kernel, and return how often warps issued each of its instructions, by position."""
    return Counter(trace(kernel, blocks, threads, arguments))


def trace(kernel, blocks, threads, arguments):
    """Run a kernel, and return the position of each instruction that a warp issued, in order.

    `arguments` has the bytes of each.
    """
    constants = np.array([threads, 1, 1, *blocks, 1], "u4").tobytes().ljust(_FIRST_PARAMETER, b"\0")
    for argument in arguments:
        constants += bytes(-len(constants) % min(len(argument), 8)) + argument
    constants = np.frombuffer(constants, "u4").astype("u8")
    issued = []
    for x, y in product(*map(range, blocks)):
        shared = np.full(_SHARED_BYTES, 0xA5, "u1")
        warps = []
        for first in range(0, threads, 32):
            special = {"TID.X": LANES + first, "LANEID": LANES, "CTAID.X": x, "CTAID.Y": y}
            special = {
                f"SR_{k}": np.full(32, v, "u8") for k, v in (special | {"CgaCtaId": 0}).items()
            }
            warps.append(_Warp(kernel, Registers(constants, special), shared, issued).run())
        with np.errstate(all="ignore"):
            _run_block(warps)
    return issued


def _run_block(warps):
    """A warp yields its threads' votes at each barrier, and is sent those of all threads."""
    votes = None
    while warps:
        waiting = {}
        for warp in warps:
            try:
                waiting[warp] = warp.send(votes)
            except StopIteration:
                continue
        warps, votes = list(waiting), np.ravel(list(waiting.values()))


class _Warp:
    def __init__(self, kernel, registers, shared, issued):
        self._kernel, self._registers, self._shared, self._issued = (
            kernel,
            registers,
            shared,
            issued,
        )
        self._alive = np.ones(32, bool)
        self._expected = {}  # the lanes that each of the warp's own barriers is to join
        self._ready = [(0, self._alive)]
        self._waiting = {}  # the lanes at each instruction that joins them
        self._outcome = None

    def run(self):
        while self._ready:
            yield from self._run_group(*self._ready.pop())
            for position, lanes in list(self._waiting.items()):
                _, name, _, operands, _ = self._kernel.instructions[position]
                expected = self._expected[operands[0]] if name == "BSYNC" else self._alive
                if not (expected & self._alive & ~lanes).any():
                    self._ready.append((position + 1, self._waiting.pop(position)))
        assert not self._waiting, "deadlock"

    def _run_group(self, position, lanes):
        r = self._registers
        while lanes.any():
            guard, name, flags, operands, _ = self._kernel.instructions[position]
            self._issued.append(position)
            r.active = lanes & r.test(guard)
            if name == "BRA" and "DIV" in flags:
                assert (lanes == self._alive).all(), "a warp-wide operation by part of a warp"
            elif name == "BRA":
                taken = r.active & r.test(operands[0]) if len(operands) > 1 else r.active
                if taken.any():
                    self._ready.append((self._kernel.labels[operands[-1]], taken))
                lanes = lanes & ~taken
            elif name == "CALL":
                self._ready.append((self._kernel.labels[operands[-1]], r.active))
                lanes = lanes & ~r.active
            elif name == "RET":
                targets = r.word(operands[0]) // INSTRUCTION_BYTES
                for target in np.unique(targets[r.active]).tolist():
                    self._ready.append((target, r.active & (targets == target)))
                lanes = lanes & ~r.active
            elif name == "EXIT":
                lanes, self._alive = lanes & ~r.active, self._alive & ~r.active
            elif name == "BSSY":
                self._expected[operands[0]] = r.active
            elif name == "BREAK":
                leaving = r.active & r.test(operands[0]) if len(operands) > 1 else r.active
                self._expected[operands[-1]] = self._expected[operands[-1]] & ~leaving
            elif name in ("BSYNC", "WARPSYNC"):
                self._waiting[position] = self._waiting.get(position, False) | lanes
                return
            elif name == "NOP" or not r.active.any():
                pass
            elif name == "BAR":
                assert (r.active == self._alive).all(), "a barrier that part of a warp reaches"
                votes = yield r.test(operands[-1] if "RED" in flags else "PT")
                self._outcome = votes.all() if "AND" in flags else votes.any()
            elif name == "B2R":
                r.mark(operands[1], self._outcome)
            elif name in _ACCESSES:
                self._access(name, flags, operands)
            else:
                OPERATIONS[name.removeprefix("U")](r, flags, *operands)
            position += 1

    def _access(self, name, flags, operands):
        r = self._registers
        if "INC" in flags:
            flags, operands = ["ADD"], [*operands, "0x1"]
        size = next((_SIZES[flag] for flag in flags if flag in _SIZES), 4)
        is_signed = bool({"S8", "S16", "S32", "S64"} & set(flags))
        parts = range(-(-size // 4))
        addresses = r.address(next(operand for operand in operands if "[" in operand))
        assert not (addresses[r.active] % size).any(), "misaligned"
        if name.endswith("S"):
            assert addresses[r.active].max() < _SHARED_BYTES
            addresses = addresses + self._shared.ctypes.data
        given = [] if name.startswith("LD") else [r.word(operands[-1], part) for part in parts]
        found = np.zeros((len(parts), 32), "u8")
        for lane in np.flatnonzero(r.active):
            memory = (ctypes.c_char * size).from_address(int(addresses[lane]))
            old = int.from_bytes(memory.raw, "little", signed=is_signed)
            found[:, lane] = [old >> 32 * part & 0xFFFFFFFF for part in parts]
            if given:
                data = np.array([words[lane] for words in given], "u4").tobytes()[:size]
                new = int.from_bytes(data, "little", signed=is_signed)
                for flag in _ATOMICS.keys() & flags:
                    new = _ATOMICS[flag](old, new)
                memory.raw = (new % 256**size).to_bytes(size, "little")
        if name.startswith(("LD", "ATOM")) and (target := operands[name == "ATOMG"]) != "RZ":
            for part in parts:
                r.set_word(target, part, found[part])
