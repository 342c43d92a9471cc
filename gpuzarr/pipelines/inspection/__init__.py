"""Describes a source, and writes nothing: `info` lists its arrays, and the rest work on samples.

`estimate` gives the sizes at a ladder of bounds, `forecast` the size and time of one job, and
`fitting` the bound for a size. All three draw their chunks through `sampling`.

Of the folders of `pipelines`, it may import all but `export`.
"""
