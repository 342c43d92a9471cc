"""Models the cycles that one warp takes when it has a scheduler to itself.

The compiler writes into each instruction how many cycles to stall after it, which of six counters
it holds until its result arrives or its operands are read, and which counters it waits for. NVIDIA
does not document those bits or the latencies here. Caches, bank conflicts and instruction fetch
are left out, so this compares kernels and does not predict a time.
"""

_LATENCIES = {"LDS": 30, "LDC": 30, "SHFL": 25}
_OTHER_LATENCY = 18
_OPERANDS_READ = 10
_TAKEN_BRANCH = 10
_FIRST_CONTROL_BIT = 41


def cycles(kernel, positions, global_latency):
    """Return the cycles to issue the instructions at `positions`, one after another."""
    latencies = _LATENCIES | {"LDG": global_latency}
    now, previous, free_at = 0, -1, [0] * 8  # counter 7 stands for none
    for position in positions:
        control = kernel.high_words[position] >> _FIRST_CONTROL_BIT
        now += _TAKEN_BRANCH * (position != previous + 1)
        now = max([now, *(free_at[i] for i in range(6) if control >> 11 + i & 1)])
        latency = latencies.get(kernel.instructions[position].name, _OTHER_LATENCY)
        for counter, wait in ((control >> 5 & 7, latency), (control >> 8 & 7, _OPERANDS_READ)):
            free_at[counter] = max(free_at[counter], now + wait)
        now, previous = now + max(control & 15, 1), position
    return now
