"""Shows a source in another form, without reading it: a selection of it, or unpacked integers.

`selection` and `unpacking` are the ways in. Of the folders of `sources`, this one may import the
readers, from `snapshots` down.
"""
