"""Interprets the kernels' machine code for sm_90, to count the instructions that they issue.

NVIDIA does not document what the instructions do. So a count is only trusted if the interpreted
kernels give the CPU's bytes, and an instruction that is not known here is an error.
"""
