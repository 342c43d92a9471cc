"""The measurements of `gpuzarr bench`. Nothing here is public.

`parts` has a module for each, and the modules here are what they share: inputs, other compressors,
timing and tables. It may import any package but `cli`.
"""
