"""Describes a source, and writes nothing: `info` lists its arrays, and `estimate` samples ratios.

Of the folders of `pipelines`, it may import all but `export`.
"""
