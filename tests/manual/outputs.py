"""Compares the output that a tutorial shows with what its code printed."""

import math
import re

_NUMBER = re.compile(r"(\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)")
_UNSTEADY = {
    r"\b\d[\d,.]* ([kMGT]?B/s|m?s|min)\b": "TIME",
    r"\b(read|encode|write|idle) \d+%": r"\1 SHARE",  # of the time in a profile
    r"\b0\.00\d+%": "TINY",  # it changes with the last bits of the sample
}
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


def _steady_words(line):
    line = " ".join(line.split())
    for pattern, replacement in _UNSTEADY.items():
        line = re.sub(pattern, replacement, line)
    return line.split()


def _agree(shown, printed):
    ours, theirs = _steady_words(shown), _steady_words(printed)
    if ours[-1] == "...":
        ours, theirs = ours[:-1], theirs[: len(ours) - 1]
    ours, theirs = (_NUMBER.split(" ".join(words)) for words in (ours, theirs))
    return ours[::2] == theirs[::2] and all(map(_are_close, ours[1::2], theirs[1::2]))


def _are_close(*numbers):
    return math.isclose(*(float(number.replace(",", "")) for number in numbers), rel_tol=_TOLERANCE)
