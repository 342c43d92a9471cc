"""torch.distributed as a transport, and the DDP hook. They skip without the extra `training`."""

import contextlib
import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.cluster.collectives.checks import awkward_sums
from tests.cluster.collectives.threads import on_ranks
from tests.cluster.processes import LOOPBACK, running
from tests.support.toolchain import ROOT


@pytest.mark.skipif(not (find_spec("torch") or "CI" in os.environ), reason="needs PyTorch")
def test_ranks_agree_and_gradients_are_within_their_bound(tmp_path):
    size = 2
    options = {"cwd": ROOT, "env": os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK}}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    program = [sys.executable, "-m", "tests.cluster.collectives.torch_ranks"]
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(
                running([*program, str(rank), str(size), tmp_path / "file"], **options)
            )
            for rank in range(size)
        ]
        outputs = [rank.communicate(timeout=300) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * size, [errors for _, errors in outputs]
    first, *others = (json.loads(printed.splitlines()[-1]) for printed, _ in outputs)
    assert others == [first] * (size - 1)
    assert first[0] == on_ranks(size, lambda comm: awkward_sums(comm, comm.rank, size))[0]
