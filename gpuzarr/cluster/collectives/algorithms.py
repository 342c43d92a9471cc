"""Decides which rank sends what to which. Each function gives one rank's steps, for one tag."""

from __future__ import annotations

import json
from collections.abc import Callable

from gpuzarr.cluster.collectives.exchange import Channel, Steps
from gpuzarr.cluster.collectives.sums import Piece


def ring(channel: Channel, tag: int, piece: Piece) -> Steps:
    """Sum a piece by passing it round the ranks, and then pass its last stream round as it is.

    Each rank sends about twice its array, however many there are.
    """
    size = channel.size
    before, after = (channel.rank - 1) % size, (channel.rank + 1) % size
    place = (channel.rank - tag) % size
    partial = (yield before) if place else None
    piece.quantise()
    if partial is not None:
        piece.add(partial)
    if size > 1:
        channel.send(after, tag, piece.message())
    if place == size - 1:
        return piece.finish()
    piece.release()
    total = yield before
    if place < size - 2:
        channel.send(after, tag, total)
    return piece.finish(total)


def doubling(channel: Channel, tag: int, piece: Piece) -> Steps:
    """Sum a piece in the fewest steps: pairs swap their sums, at twice the distance each time.

    Ranks beyond the largest power of two hand theirs to one below it, and get the result.
    """
    rank, paired = channel.rank, 1 << channel.size.bit_length() - 1
    piece.quantise()
    if rank >= paired:
        channel.send(rank - paired, tag, piece.message())
        piece.release()
        return piece.finish((yield rank - paired))
    helps = rank + paired < channel.size
    if helps:
        piece.add((yield rank + paired))
    for level in range(paired.bit_length() - 1):
        channel.send(rank ^ 1 << level, tag, piece.message())
        piece.add((yield rank ^ 1 << level))
    if helps:
        channel.send(rank + paired, tag, piece.message())
    return piece.finish()


def gather_left_out(channel: Channel, tag: int, piece: Piece) -> Steps:
    """Pass the values that no integer could hold round the ring, and add them to the sum."""
    rank, size = channel.rank, channel.size
    streams: dict[int, bytes | memoryview] = {rank: piece.left_out or b""}
    for hop in range(size - 1):
        channel.send((rank + 1) % size, tag, streams[(rank - hop) % size])
        streams[(rank - hop - 1) % size] = yield (rank - 1) % size
    piece.add_left_out([streams[owner] for owner in range(size) if streams[owner]])


def compare(
    channel: Channel, tag: int, text: str, report: Callable[[list[tuple[str, int]]], None]
) -> Steps:
    """Find the least and the greatest (text, rank) in few steps, and report them on every rank."""
    rank, size = channel.rank, channel.size
    ends = [(text, rank)] * 2
    for level in range((size - 1).bit_length()):
        channel.send((rank + (1 << level)) % size, tag, json.dumps(ends).encode())
        others = json.loads(bytes((yield (rank - (1 << level)) % size)))
        known = [*ends, *((other, owner) for other, owner in others)]
        ends = [min(known), max(known)]
    report(ends)
