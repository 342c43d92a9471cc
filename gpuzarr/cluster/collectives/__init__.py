"""Sums compressed arrays across the ranks of MPI or torch.distributed.

`allreduce` keeps an error bound, `deadline` goes on without late ranks, and `ddp` hooks either into
PyTorch. It may import `profiling` and the layers below that, but not `launchers`.
"""
