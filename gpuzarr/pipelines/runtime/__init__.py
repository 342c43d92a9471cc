"""Runs a function over an array's blocks, on threads or on Dask, and on a CPU or a GPU.

`runner` sends tasks to the `workers`, and `calls` runs one there. Within a task, `overlap` keeps
several blocks in flight, each in a `workspace`. Of the folders of `pipelines`, it may import
`planning` and `measures`.
"""
