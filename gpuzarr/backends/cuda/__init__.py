"""The CUDA back end, which compiles and launches the kernels. Importing it touches no CUDA state.

Callers get it from `self_tested`. `launch` runs the kernels, and `staging` overlaps them with
copies. It may import what `backends` may.
"""
