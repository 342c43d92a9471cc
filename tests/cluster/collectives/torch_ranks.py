"""One rank of test_torch.py: python -m tests.cluster.collectives.torch_ranks RANK SIZE FILE"""

import copy
import hashlib
import json
import sys
import threading

import pytest
import torch
import torch.distributed as dist

from gpuzarr.cluster import GradientCompression, Profiler, allreduce, gradient_hook
from gpuzarr.cluster.collectives.gloo import store_of
from tests.cluster.collectives.checks import check_transport


def gradients_of(model, rank, hook=None, factor=1):
    """After three steps, by when DDP has settled its buckets."""
    model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=0.1)
    if hook:
        model.register_comm_hook(hook, gradient_hook)
    dtype = next(model.parameters()).dtype
    inputs = torch.randn(32, 64, generator=torch.Generator().manual_seed(rank)).to(dtype)
    for _ in range(3):
        model.zero_grad()
        (model(inputs).square().mean() * factor).backward()
    if hook:
        hook.close()
    return [parameter.grad.float() for parameter in model.parameters()]


def check_hook(rank, size):
    torch.manual_seed(0)
    sizes = [(64, 300), (300, 300), (300, 7)]
    model = torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes))
    plain, digest = gradients_of(model, rank), hashlib.sha256()
    model.zero_grad()
    model(
        torch.randn(32, 64, generator=torch.Generator().manual_seed(rank))
    ).square().mean().backward()
    squares = torch.stack([parameter.grad.square().mean() for parameter in model.parameters()])
    dist.all_reduce(squares)

    profiler = Profiler()
    ours = gradients_of(model, rank, GradientCompression(profiler=profiler))
    for mine, right, square in zip(ours, plain, squares, strict=True):
        assert 0 < (mine - right).abs().max() <= 0.1 * (square / size).sqrt()
        digest.update(mine.numpy().tobytes())
    sent = next(row.nbytes for row in profiler.profile().stages if row.stage == "send")
    assert sent < 3 * sum(gradient.nbytes for gradient in plain) * 2 * (size - 1) / size / 3

    timely = GradientCompression(deadline=True)
    for mine, right in zip(gradients_of(model, rank, timely), plain, strict=True):
        assert torch.cosine_similarity(mine.ravel(), right.ravel(), 0) > 0.3
    assert 1 / size <= timely.share <= 1

    faint = gradients_of(model, rank, GradientCompression(), factor=1e-33)
    for mine, right, square in zip(faint, plain, squares, strict=True):
        bound = 0.1 * max(float(square / size) ** 0.5, 0.01)
        assert (mine.double() * 1e33 - right).abs().max() <= bound

    halved = gradients_of(model.to(torch.bfloat16), rank, GradientCompression())
    assert torch.cosine_similarity(halved[0].ravel(), plain[0].ravel(), 0) > 0.98
    overflowed = gradients_of(model.float(), rank, GradientCompression(), torch.inf if rank else 1)
    assert not any(gradient.isfinite().all() for gradient in overflowed)  # as a GradScaler expects
    return digest.hexdigest()


def check_the_hooks_errors_reach_the_user():
    with pytest.raises(TypeError, match="must be a Profiler"):
        GradientCompression(profiler=True)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(5, 3, sparse=True))
    model.register_comm_hook(GradientCompression(), gradient_hook)
    with pytest.raises(RuntimeError, match="UsageError: the hook takes no sparse gradients"):
        model(torch.tensor([1])).sum().backward()


def check_a_destroyed_group_leaves_no_threads(size):
    before = threading.active_count()
    for _ in range(2):
        group = dist.new_group()
        assert allreduce(torch.ones(1), group, abs_error=0.25) == size
        dist.destroy_process_group(group)
        del group
        assert threading.active_count() == before


def check_pytorch_still_gives_a_groups_store(rank, size):
    store = store_of(dist.group.WORLD)
    store.set(f"test/{rank}", str(rank))
    assert [int(store.get(f"test/{other}")) for other in range(size)] == list(range(size))


if __name__ == "__main__":
    rank, size = map(int, sys.argv[1:3])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{sys.argv[3]}", rank=rank, world_size=size)
    dist.new_group([0])  # so that the ranks belong to different numbers of groups
    check_pytorch_still_gives_a_groups_store(rank, size)
    check_a_destroyed_group_leaves_no_threads(size)
    check_the_hooks_errors_reach_the_user()
    print(json.dumps([*check_transport(dist.group.WORLD, rank, size), check_hook(rank, size)]))
    dist.destroy_process_group()
