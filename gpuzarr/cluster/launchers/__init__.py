"""Starts and stops a Dask cluster for one job.

`protocol` defines `Cluster`, and there are three: `local` forks workers on this machine, `gpus` has
dask-cuda start one for each GPU, and `command` runs the user's command, such as `srun`. It may
import `cluster.clients` and the layers below `cluster`, but not `collectives`.
"""
