"""The limits on sources and stores, which may rise but not fall. See docs/guarantees.md."""

MAX_SOURCE_RANK = 32
"""HDF5's own limit. A shard's index needs an axis more than its array."""
MAX_ARRAY_BYTES = 1 << 60
MAX_PIECE_BYTES = 1 << 36
"""The decoded size of a chunk or a shard that a worker has to hold whole."""
MAX_METADATA_BYTES = 1 << 30
"""The size of one JSON document, header or attribute."""
MAX_DEPTH = 100
"""How deeply groups may be nested."""


def over_limit(nbytes: int, limit: int) -> str:
    """Return the words for a size that is over a limit.

    A forged size may have more digits than Python will print.
    """
    size = f"{nbytes} bytes" if nbytes < 1 << 80 else f"at least 2^{nbytes.bit_length() - 1} bytes"
    power = (limit.bit_length() - 1) // 10
    return f"{size}, over gpuzarr's limit of {limit >> 10 * power} {' KMGTPE'[power]}iB"
