"""The parts of `gpuzarr bench`, one to a module.

Each has `measure(request)`, which gives tables that print as text and as JSON. They may import the
rest of `bench`, and any other package but `cli`.
"""
