"""Runs the CUDA source on the CPU, behind a stand-in for CuPy. It checks logic, not speed."""
