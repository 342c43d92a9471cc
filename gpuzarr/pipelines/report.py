"""What a job did."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Report:
    """What `compress_store` returns. `str(report)` is a summary for people."""

    source: str
    target: str
    shape: tuple[int, ...]
    dtype: str
    chunks: tuple[int, ...]
    shards: tuple[int, ...]
    abs_error: float | None
    """The bound on every value, or None if all are exact."""
    nbytes: int
    compressed_nbytes: int
    """Of the whole store, metadata included."""
    seconds: float
    """From the first read to the last write, without the cluster's start."""
    backends: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def ratio(self) -> float:
        return self.nbytes / self.compressed_nbytes

    @property
    def gb_per_second(self) -> float:
        return self.nbytes / self.seconds / 1e9

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "ratio": self.ratio, "gb_per_second": self.gb_per_second}

    def __str__(self) -> str:
        bound = "none: every value is exact" if self.abs_error is None else f"{self.abs_error:.6g}"
        rows = [
            ("source", f"{self.source}, {self.dtype} {self.shape}, {_size(self.nbytes)}"),
            ("target", f"{self.target}, {_size(self.compressed_nbytes)}"),
            ("layout", f"chunks {self.chunks}, shards {self.shards}"),
            ("ratio", f"{self.ratio:.2f}"),
            ("bound", bound),
            ("speed", f"{self.gb_per_second:.3g} GB/s ({self.seconds:.2f} s)"),
            ("back end", ", ".join(self.backends) or "none needed"),
            *(("warning", warning) for warning in self.warnings),
        ]
        return "\n".join(f"{name:10}{text}" for name, text in rows)


def _size(nbytes: int) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if nbytes >= 10**power:
            return f"{nbytes / 10**power:.2f} {unit}"
    return f"{nbytes} bytes"
