"""The order of a snapshot's particles, and the regions of space that they lie in.

`ordered_job` compresses a snapshot in another order, and `matching` gives `verify` and `decompress`
the order that they need. `regions` finds the particles in a part of the box, and `cut_out` makes a
snapshot of them. Each wraps a `Source`, so the one pipeline does the rest. It may import `sorting`
and all below it.
"""
