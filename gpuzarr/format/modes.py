"""The modes, which are the ways in which a stream can code its tiles."""

from __future__ import annotations

from dataclasses import dataclass

SPAN_TILES = 32


@dataclass(frozen=True)
class Mode:
    """One way to code tiles. Settings name it, and a header holds it as `coding`."""

    name: str
    code: int
    """Its number in a stream's header."""
    tiles_per_unit: int
    """How many tiles are coded together, and so are decoded together for a region."""
    has_bricks: bool = False
    """Whether values are interpolated from their neighbours, in large tiles called bricks."""

    @property
    def has_spans(self) -> bool:
        """Whether tiles are entropy coded in spans, which is smaller and slower."""
        return self.tiles_per_unit > 1


FAST = Mode("fast", 0, tiles_per_unit=1)
DENSE = Mode("dense", 1, tiles_per_unit=SPAN_TILES)
ARCHIVE = Mode("archive", 2, tiles_per_unit=1, has_bricks=True)

MODE_BY_NAME = {mode.name: mode for mode in (FAST, DENSE, ARCHIVE)}
MODE_BY_CODE = {mode.code: mode for mode in MODE_BY_NAME.values()}
GRID_MODES = tuple(name for name, mode in MODE_BY_NAME.items() if not mode.has_bricks)
"""Those whose values lie on the fixed grid, and so can be coded again without loss."""
