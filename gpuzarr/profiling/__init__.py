"""Records where the time of a job or a collective went.

`timings` counts calls on a worker, `profiler` gathers those counts and writes a trace, and
`profile` sums them up for people. It may import `codecs` and the layers below that, but nothing of
`cluster`, `sources` or `pipelines`.
"""
