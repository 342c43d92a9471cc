"""Cuts tensors into pieces such that losing one costs a little of every value, and not all of some.

A block of a tensor gets random signs, a Hadamard transform and a random order, and is then dealt
out to the pieces. The rotation is orthogonal and alike on every rank, so it commutes with the sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from gpuzarr.backends.arrays import Array

PIECES = 16
_LARGEST_BLOCK = 1024


class Rotation:
    """The random rotation of one round. Without `rotates`, it only deals the values out."""

    def __init__(self, seed: Sequence[int], rotates: bool) -> None:
        chance, self._rotates = np.random.default_rng(seed), rotates
        self._signs = chance.choice(np.array([-1, 1], np.float32), _LARGEST_BLOCK)
        self._order = chance.permutation(_LARGEST_BLOCK)

    def forwards(self, values: Array) -> Array:
        """Rotate a tensor, and return a float32 row of it for each piece."""
        block = _block_for(values.size)
        blocks = np.zeros((-(-values.size // block), block), np.float32)
        blocks.reshape(-1)[: values.size] = values.reshape(-1)
        if self._rotates:
            blocks = _transformed(blocks * self._signs[:block]).take(self._order_of(block), 1)
        dealt = blocks.reshape(len(blocks), PIECES, block // PIECES).swapaxes(0, 1)
        return dealt.reshape(PIECES, blocks.size // PIECES)

    def backwards(self, rows: Array, count: int) -> Array:
        """Undo `forwards`, and return the tensor's `count` values, flat."""
        block = _block_for(count)
        dealt = rows.reshape(PIECES, rows.size // block, block // PIECES)
        blocks = dealt.swapaxes(0, 1).reshape(-1, block)
        if self._rotates:
            blocks = (
                _transformed(blocks.take(np.argsort(self._order_of(block)), 1))
                * self._signs[:block]
            )
        return blocks.reshape(-1)[:count]

    def _order_of(self, block: int) -> Array:
        return self._order[self._order < block]


def _block_for(count: int) -> int:
    """Return a block length whose padding adds at most an eighth to 128 values or more."""
    return min(max(1 << max(count.bit_length() - 4, 0), PIECES), _LARGEST_BLOCK)


def _transformed(blocks: Array) -> Array:
    """Apply the Hadamard transform, its own inverse, to each row, as two smaller ones."""
    first = 1 << (blocks.shape[1].bit_length() - 1) // 2
    second = blocks.shape[1] // first
    inner = (blocks.reshape(-1, second) @ _hadamard(second)).reshape(-1, first, second)
    return (_hadamard(first) @ inner).reshape(blocks.shape)


@cache
def _hadamard(order: int) -> Array:
    numbers = np.arange(order)
    is_negative = np.bitwise_count(numbers[:, None] & numbers) % 2
    return np.where(is_negative, -1, 1).astype(np.float32) / np.float32(order**0.5)
