"""Numbers the parts of an array, and holds sets of those numbers.

`regular_grid` cuts an array into chunks, shards or blocks, and `range_set` holds which of them are
meant. This package imports only `format` and `errors`.
"""
