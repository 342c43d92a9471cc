"""Compares the output that a tutorial shows with what its code printed."""

import math
import re

_NUMBER = re.compile(r"(\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)")
_TIMING = re.compile(r"\b\d[\d,.]* (?:[kMGT]?B/s|[mµu]?s|min)\b")
_TOLERANCE = 0.05  # other versions of NumPy and HDF5 make slightly different samples


def missing_line(shown, printed):
    """Returns the first line shown that was not printed, in order, or None.

    Spacing, times and speeds may differ. `...` stands for lines left out, or for a line's end.
    """
    remaining = iter(printed.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        if line.strip() != "..." and not any(_agree(line, other) for other in remaining):
            return line
    return None


def _agree(shown, printed):
    ours, theirs = (
        _TIMING.sub("TIME", " ".join(line.split())).split() for line in (shown, printed)
    )
    if ours[-1] == "...":
        ours, theirs = ours[:-1], theirs[: len(ours) - 1]
    ours, theirs = (_NUMBER.split(" ".join(words)) for words in (ours, theirs))
    return ours[::2] == theirs[::2] and all(map(_are_close, ours[1::2], theirs[1::2]))


def _are_close(*numbers):
    return math.isclose(*(float(number.replace(",", "")) for number in numbers), rel_tol=_TOLERANCE)
