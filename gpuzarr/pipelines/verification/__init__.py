"""Checks a store, alone or against its source.

Start at `verify`. `tasks` runs on the workers, `verdict` holds the results, and `analysis` has the
protocol of a further check. Of the folders of `pipelines`, it imports `runtime`, `planning` and
`measures`.
"""
