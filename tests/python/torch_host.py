"""A PyTorch program that never imports Ranvier, for test_torch_hosts.py. Each part prints that it passed."""

import copy
import os
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as distributed
from torch import nn


def thread_count():
    """Other than Python's, of which Dynamo starts one."""
    return len(list(Path("/proc/self/task").iterdir())) - threading.active_count()


def engine():
    return sys.modules["ranvier.torch._threads"].current_engine()


def threads(function, model, x):
    """Ranvier works on PyTorch's threads, as many as it has."""
    results = []
    for count in 1, 3:
        torch.set_num_threads(count)
        torch.randn(1 << 20).exp().sum()
        model(x)
        before = thread_count()
        results.append(function(x))
        assert (engine().threads, thread_count()) == (count, before)
    os.environ["RANVIER_NUM_THREADS"] = "2"
    results.append(function(x))
    assert engine().threads == 2
    assert all(torch.equal(result, results[0]) for result in results)
    torch.testing.assert_close(results[0], model(x))


def loader(function, model, x):
    """With RANVIER_NUM_THREADS=2, so that the workers need threads after their fork."""
    batches = torch.utils.data.DataLoader(
        [x, -x, 2 * x, x], batch_size=None, collate_fn=function, num_workers=2, multiprocessing_context="fork"
    )
    for found, given in zip(batches, batches.dataset, strict=True):
        assert torch.equal(found, function(given))
    del os.environ["RANVIER_NUM_THREADS"]


def train_as_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten())
    # Each fills a bucket, so Dynamo cuts the graph between them.
    ours.extend([nn.Linear(576, 512), nn.Linear(512, 576)])
    theirs = copy.deepcopy(ours)
    sides = [nn.parallel.DistributedDataParallel(module, bucket_cap_mb=1) for module in (ours, theirs)]
    sides[0] = torch.compile(sides[0], backend="ranvier")
    optimizer = torch.optim.SGD([*ours.parameters(), *theirs.parameters()], 0.1)
    torch.manual_seed(rank)
    for x in torch.randn(3, 4, 3, 8, 8):
        optimizer.zero_grad()
        for side in sides:
            side(x).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    weights = [torch.empty_like(ours[0].weight) for _ in range(2)]
    distributed.all_gather(weights, ours[0].weight.detach())
    assert torch.equal(*weights)
    distributed.destroy_process_group()


def main():
    model, x = nn.Conv2d(16, 16, 3).requires_grad_(False), torch.randn(2, 16, 48, 48)
    function = torch.compile(model, backend="ranvier")
    assert "ranvier.torch" in sys.modules
    with torch.no_grad():
        for part in threads, loader:
            part(function, model, x)
            print(part.__name__, "passed", flush=True)
    # Forked, since each would otherwise take seconds to import PyTorch.
    torch.set_num_threads(1)
    torch.multiprocessing.start_processes(train_as_rank, (sys.argv[1],), 2, start_method="fork")
    print("ranks passed")


if __name__ == "__main__":
    main()
