"""Measures values: their errors against the originals, their masks, and their outliers.

Nothing here reads a source or runs a task. It imports `sources` and the layers below that, and no
other folder of `pipelines`.
"""
