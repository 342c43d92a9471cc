"""An array that stays compressed in memory. Pickles name the class by this package.

Start at `array`. It may import `api`, `text`, `backends` and the layers below those, and needs
NumPy alone.
"""

from gpuzarr.compressed_array.array import CompressedArray

__all__ = ["CompressedArray"]
CompressedArray.__module__ = __name__
